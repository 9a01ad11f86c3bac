"""Compares each fast path with the plain one, on the user's own weights and card."""

import logging
import math
from collections.abc import Iterable, Sequence
from itertools import chain, islice

import numpy as np
import torch
from snac import SNAC
from torch import Tensor

from sayline_core.audio.pcm import Samples
from tts_engine.models.orpheus.checks.scoring import shortfalls
from tts_engine.models.orpheus.checks.trial import Frames, fixed_request, generate
from tts_engine.models.orpheus.family import LAYOUT, Family
from tts_engine.models.orpheus.prompt import Encode, build_prompt
from tts_engine.nn.llm import ops as plain_ops
from tts_engine.nn.llm.cache import PAGE_TOKENS
from tts_engine.nn.llm.runner import TorchRunner
from tts_engine.nn.llm.weights import Checkpoint, Weights
from tts_engine.nn.placement import Placement
from tts_engine.nn.snac.decoder import StreamingDecoder
from tts_engine.runners.interface import TokenRequest

logger = logging.getLogger(__name__)

Spoken = dict[TokenRequest, Frames]

# Orpheus begins with up to this many frames of silence, which a broken model might make too.
LEAD_IN_FRAMES = 8
# Attention keeps a few pages in flight, and reuses their buffers only in a context this long.
_MIN_TOKENS = 5 * PAGE_TOKENS + 1
_MIN_FRAMES = LEAD_IN_FRAMES + 24
# A row is judged by its worst stretch of this many frames, so that the lead-in cannot hide a fault
# in the speech, and a fault in one row or in one page is not averaged away.
STRETCH_FRAMES = 8
# The limit for a stretch's mean shortfall. On SmolLM2's weights FP8 reaches 0.04, while a wrong
# third page or two swapped rows reach 0.46 at least.
MAX_SHORTFALL = 0.15
# The share of tokens that two samplers must agree on. Rounding decides the odd one.
_MIN_SAME_TOKENS = 0.9

# Enough to fill every memory of the codec.
_CODEC_FRAMES = 5
# Half precision leaves an error of about a thousandth of the signal.
MAX_CODEC_ERROR = 0.02
# The plain decoder takes this many rows at once, in memory that a small card can spare.
_PLAIN_CODEC_ROWS = 32

# With its number, each takes over five seconds to say, so the model speaks throughout the check.
_OPENINGS = (
    "Your table is booked for Friday evening",
    "Please hold while I check your order",
    "The train leaves from the other side of the station",
    "We open early in the morning and close late at night",
    "Thank you for calling, and have a good day",
    "The weather tomorrow will be warm and sunny",
    "Let me tell you a long story about an old house",
)
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


class CheckFailed(Exception):
    """A path gave wrong results."""


def distinct_prompts(encode: Encode, family: Family, count: int) -> list[list[int]]:
    prompts, voices = [], family.voices.names
    for row in range(count):
        number = " ".join(_DIGITS[int(digit)] for digit in f"{row:04}")
        text = f"{_OPENINGS[row % len(_OPENINGS)]}. The number to remember is {number}."
        prompts.append(build_prompt(encode, family, voices[row % len(voices)], text))
    return prompts


def sample_llm(runner: TorchRunner, encode: Encode, family: Family) -> Spoken:
    """Let the runner that will serve speak alone, and then with every slot taken.

    That tries its kernels, its smallest and largest graphs, its paging and its precision together.
    """
    prompts = distinct_prompts(encode, family, runner.batch_size + 1)
    frames = max(_MIN_FRAMES, math.ceil((_MIN_TOKENS - min(map(len, prompts))) / LAYOUT.frame_size))
    requests = [fixed_request(family, each, frames, seed) for seed, each in enumerate(prompts)]
    spoken = generate(runner, requests[:1]) | generate(runner, requests[1:])
    _check_sampler(runner.model.ops, runner.model.weights.head)
    return spoken


def check_llm(spoken: Spoken, weights: Weights) -> None:
    """The plain model must find every row's tokens among those that it could have drawn itself."""
    worst = worst_shortfall(spoken, weights)
    finding = f"in the worst row, its tokens fall {worst:.3f} below plain torch's top-p cut-off"
    if not worst <= MAX_SHORTFALL:
        raise CheckFailed(f"{finding}, and the limit is {MAX_SHORTFALL}")
    logger.info("The LLM passed its self-check: %s", finding)


def check_plain_llm(runner: TorchRunner, family: Family, prompt: Sequence[int]) -> None:
    """The plain path has no kernels or graphs to try, but it may overflow, or be given bad weights.

    The sampler makes valid ids of NaN, so only scoring them shows it.
    """
    spoken = generate(runner, [fixed_request(family, prompt, 1, seed=0)])
    worst_shortfall(spoken, runner.model.weights)


def worst_shortfall(spoken: Spoken, weights: Weights) -> float:
    """The highest mean over a stretch of any row. The rows have the same number of frames."""
    by_frame = torch.stack(shortfalls(weights, spoken)).mean(2)
    if not by_frame.isfinite().all():
        raise CheckFailed("the plain model's logits are not finite")
    return float(by_frame.unfold(1, min(STRETCH_FRAMES, by_frame.shape[1]), 1).mean(2).max())


def unquantized(checkpoint: Checkpoint, loaded: Weights, placement: Placement) -> Weights:
    """Weights for one pass of the plain model. The checkpoint is read again only if it must be."""
    return checkpoint.for_one_pass(loaded) if placement.quantization else loaded


def _check_sampler(ops: plain_ops.Ops, like: Tensor) -> None:
    """A sampler that always picked the best token would have no shortfall."""
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(32, LAYOUT.codebook_size, generator=generator).to(like)
    seen = logits > 2
    settings = torch.tensor([(1.5, 0.8, 50, 1.3)] * len(logits), device=logits.device)
    draws = torch.linspace(0, 0.99, len(logits), device=logits.device)
    fast, plain = (each.sample(logits, seen, settings, draws) for each in (ops, plain_ops))
    if (same := float((fast == plain).float().mean())) < _MIN_SAME_TOKENS:
        raise CheckFailed(f"its sampler picks what plain torch does only {same:.0%} of the time")


def check_codec(
    decoder: StreamingDecoder,
    model: SNAC,
    placement: Placement,
    batch_size: int,
    speech: Iterable[Frames],
) -> None:
    """Decode one row alone and a full batch, and compare each row with plain float32."""
    codes = distinct_codes(speech, batch_size)
    error = codec_error(decoder, model, placement, codes, {1, batch_size})
    finding = f"in the worst row, its audio is {error:.2%} off plain torch's"
    if not error <= MAX_CODEC_ERROR:
        raise CheckFailed(f"{finding}, and the limit is {MAX_CODEC_ERROR:.0%}")
    logger.info("SNAC passed its self-check: %s", finding)


def check_plain_codec(model: SNAC, placement: Placement) -> None:
    """NaN would become silence in 16 bits, so a decoder that gives floats is tried."""
    decoder = StreamingDecoder(model, 1, 1, placement, exact=True)
    (frames,) = distinct_codes([], 1)
    _require_finite(decoder.decode([decoder.open(seed=0)], [list(chain(*frames))])[0])


def distinct_codes(speech: Iterable[Frames], count: int) -> list[Frames]:
    """Stretches of the model's own speech, past the lead-in. Random codes make up for too few."""
    starts = range(LEAD_IN_FRAMES, _MIN_FRAMES - _CODEC_FRAMES + 1, _CODEC_FRAMES)
    rows = list(speech)
    made = (frames[at : at + _CODEC_FRAMES] for at in starts for frames in rows)
    distinct = {str(each): each for each in made if len(each) == _CODEC_FRAMES}
    shape = (count, _CODEC_FRAMES, LAYOUT.frame_size)
    drawn = np.random.default_rng(0).integers(LAYOUT.codebook_size, size=shape).tolist()
    return list(islice(chain(distinct.values(), drawn), count))


def codec_error(
    decoder: StreamingDecoder,
    model: SNAC,
    placement: Placement,
    codes: Sequence[Frames],
    batches: Iterable[int],
) -> float:
    """The worst relative error of any row, in batches of these sizes from the start of `codes`."""
    rows = min(len(codes), _PLAIN_CODEC_ROWS)
    plain = StreamingDecoder(model, rows, rows, placement.plain, exact=True)
    starts = range(0, len(codes), rows)
    expected = np.vstack([decode(plain, codes[at : at + rows], at) for at in starts]) * 32767
    _require_finite(expected)
    # A pause has next to no signal, so a quiet row is measured against the usual row. Rounding to
    # 16 bits must not count as an error either, even if all the rows are quiet.
    levels = np.sqrt(np.square(expected).mean(1))
    levels = np.maximum(levels, max(levels.mean(), 2 / MAX_CODEC_ERROR))
    errors = []
    for size in batches:
        difference = decode(decoder, codes[:size]) - expected[:size]
        errors.append((np.sqrt(np.square(difference).mean(1)) / levels[:size]).max())
    return float(max(errors))


def decode(decoder: StreamingDecoder, codes: Sequence[Frames], first_seed: int = 0) -> Samples:
    """The audio [rows, samples] of rows of equal length, each with a seed of its own."""
    streams = [decoder.open(first_seed + row) for row in range(len(codes))]
    parts = [decoder.decode(streams, frames) for frames in zip(*codes, strict=True)]
    while streams[0].owed_samples:
        parts.append(decoder.decode(streams, [None] * len(streams)))
    for stream in streams:
        decoder.close(stream)
    return np.hstack(parts, dtype=np.float32)


def _require_finite(audio: Samples) -> None:
    if not np.isfinite(audio).all():
        raise CheckFailed("the plain decoder's audio is not finite")
