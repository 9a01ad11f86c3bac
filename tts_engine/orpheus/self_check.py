"""Compares each fast path with the plain one, on the user's own weights and card."""

import gc
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np
import torch
from snac import SNAC
from torch import Tensor

from tts_engine.hub import first_line
from tts_engine.interface import ModelError, Samples
from tts_engine.llm import ops as plain_ops
from tts_engine.llm.model import read_whole
from tts_engine.llm.runner import TorchRunner
from tts_engine.llm.weights import Checkpoint, Weights
from tts_engine.orpheus.family import LAYOUT
from tts_engine.orpheus.trial import fixed_request, generate
from tts_engine.placement import Placement
from tts_engine.snac.decoder import StreamingDecoder

logger = logging.getLogger(__name__)

# Enough to run over the end of a page, and to fill every memory of the codec.
_LLM_FRAMES = 9
_CODEC_FRAMES = 5
# How far below its own best the plain model may score the fast one's choices, in nats a token.
# FP8 costs about 0.04 on real weights. A faulty kernel costs several.
_MOST_REGRET = 0.3
# The share of tokens that two samplers must agree on. Rounding decides the odd one.
_LEAST_SAME_TOKENS = 0.9
# Half precision leaves an error of about a thousandth of the signal.
_MOST_CODEC_ERROR = 0.02

_T = TypeVar("_T")


class Disagreement(Exception):
    """A fast path gave other results than the plain one."""


def first_to_pass(
    part: str,
    choices: Iterable[tuple[str, Placement]],
    build: Callable[[Placement], _T],
    check: Callable[[_T, Placement], None],
) -> tuple[_T, Placement, list[str]]:
    """Build `part` in the first way that passes its check. Also says what was given up, and why."""

    def attempt(placement: Placement) -> _T:
        built = build(placement)
        check(built, placement)
        return built

    failures: list[str] = []
    for path, placement in dict(choices).items():
        if placement == placement.plain:
            return build(placement), placement, failures
        try:
            return attempt(placement), placement, failures
        except (ModelError, torch.OutOfMemoryError):
            raise  # a slower path would only need more memory
        except Exception as error:
            failures.append(f"{part} in {path} failed its self-check: {first_line(error)}")
            logger.error(
                "FALLING BACK TO A SLOWER PATH. %s. Please report this, with your card's name.",
                failures[-1],
                exc_info=not isinstance(error, Disagreement),
            )
        gc.collect()  # what was built refers to itself, and holds most of the card
        torch.cuda.empty_cache()
    raise AssertionError("the last choice is the plain path")


def check_llm(
    runner: TorchRunner, checkpoint: Checkpoint, prompts: Sequence[Sequence[int]], batch_size: int
) -> None:
    """Let the runner that will serve pick its best tokens, alone and at both ends of a full batch.

    That tries its kernels, graphs, paging and precision together. The plain model then scores the
    same tokens, in one pass.
    """
    crowd = [prompts[index % len(prompts)] for index in range(batch_size)]
    spoken = []
    for batch in (prompts[:1], crowd):
        made = generate(runner, [fixed_request(each, _LLM_FRAMES, temperature=0) for each in batch])
        spoken += [(batch[index], made[index]) for index in {0, len(made) - 1}]

    logits, codes = _plain_logits(checkpoint.for_one_pass(runner.model.weights), spoken)
    regrets = logits.amax(1) - logits.gather(1, codes[:, None])[:, 0]
    regret = float(regrets.view(len(spoken), -1).mean(1).max())
    finding = f"plain torch scores its tokens {regret:.3f} nats below the best"
    if not regret <= _MOST_REGRET:
        raise Disagreement(f"{finding}, and the limit is {_MOST_REGRET}")
    _check_sampler(runner.model.ops, runner.model.weights.head)
    logger.info("The LLM passed its self-check: %s", finding)


def _plain_logits(
    weights: Weights, spoken: Sequence[tuple[Sequence[int], list[list[int]]]]
) -> tuple[Tensor, Tensor]:
    """For every token that was made, the scores of its slot's codes, and the code that it was."""
    device, slots = weights.head.device, [LAYOUT.slot_ids(slot) for slot in range(LAYOUT.slots)]
    sequences = [
        [*prompt, *(ids[code] for frame in frames for ids, code in zip(slots, frame, strict=True))]
        for prompt, frames in spoken
    ]
    made = _LLM_FRAMES * LAYOUT.slots
    hidden = torch.cat([each[-made - 1 : -1] for each in read_whole(weights, plain_ops, sequences)])
    logits = [
        hidden[slot :: LAYOUT.slots].float() @ weights.head[ids.start : ids.stop].float().T
        for slot, ids in enumerate(slots)
    ]
    codes = torch.tensor([frames for _, frames in spoken], device=device)
    return torch.stack(logits, dim=1).flatten(0, 1), codes.flatten()


def _check_sampler(ops: plain_ops.Ops, like: Tensor) -> None:
    """Picking the best token tries no penalty, cut-off or draw."""
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(32, LAYOUT.codebook_size, generator=generator).to(like)
    seen = logits > 2
    settings = torch.tensor([(1.5, 0.8, 50, 1.3)] * len(logits), device=logits.device)
    draws = torch.linspace(0, 0.99, len(logits), device=logits.device)
    fast, plain = (each.sample(logits, seen, settings, draws) for each in (ops, plain_ops))
    if (same := float((fast == plain).float().mean())) < _LEAST_SAME_TOKENS:
        raise Disagreement(f"its sampler picks what plain torch does only {same:.0%} of the time")


def check_codec(
    decoder: StreamingDecoder, model: SNAC, placement: Placement, batch_size: int
) -> None:
    """Decode the same codes alone and in a full batch, and then in plain float32."""
    shape = (_CODEC_FRAMES, LAYOUT.slots)
    codes = np.random.default_rng(0).integers(LAYOUT.codebook_size, size=shape).tolist()
    expected = _decode(StreamingDecoder(model, 1, 1, placement.plain), codes, 1)
    audio = np.vstack([_decode(decoder, codes, streams) for streams in {1, batch_size}])
    error = np.linalg.norm(audio - expected, axis=1).max() / np.linalg.norm(expected)
    finding = f"its audio is {error:.2%} off plain torch's"
    if not error <= _MOST_CODEC_ERROR:
        raise Disagreement(f"{finding}, and the limit is {_MOST_CODEC_ERROR:.0%}")
    logger.info("SNAC passed its self-check: %s", finding)


def _decode(decoder: StreamingDecoder, codes: list[list[int]], count: int) -> Samples:
    streams = [decoder.open(seed=0) for _ in range(count)]
    parts = [decoder.decode(streams, [frame] * count) for frame in codes]
    while streams[0].owed_samples:
        parts.append(decoder.decode(streams, [None] * count))
    for stream in streams:
        decoder.close(stream)
    return np.hstack(parts, dtype=np.float32)
