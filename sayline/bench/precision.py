"""`sayline bench precision`: how far each precision takes a Llama's predictions from float32's."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import get_args

import torch
from torch import Tensor

from sayline.app.engine_spec import EngineSpec
from sayline.bench.figures import Figures, save
from sayline.bench.speech_scores import SpeechScores, divergence
from sayline.settings.options import Settings
from sayline_core.hub import ModelSource
from tts_engine.models.orpheus.family import LAYOUT
from tts_engine.models.orpheus.prompt import build_prompt, load_tokenizer
from tts_engine.nn.llm import ops as plain_ops
from tts_engine.nn.llm.model import Llama, read_whole
from tts_engine.nn.llm.ops import Ops
from tts_engine.nn.llm.weights import Quantization, Weights, open_checkpoint, read_config
from tts_engine.nn.placement import Placement

_OPENINGS = (
    "The people who live along the river say that it used to freeze every winter",
    "To make a good loaf of bread, you need flour, water, salt and plenty of time",
    "Your table is booked for seven o'clock, and we look forward to seeing you",
    "The committee met on Tuesday to discuss the budget for the coming year",
    "She opened the door slowly, and could not believe what she saw inside",
    "A computer stores numbers in binary, which has only the digits zero and one",
    "When the train finally arrived, most of the passengers had fallen asleep",
    "The largest planet in the solar system is more than twice as heavy as the rest",
)
# Half of what a speech model says is short, so that it comes to its stop id in a few seconds.
_SENTENCES = ("Of course.", "Thank you.", "One moment, please.", "Goodbye.", *_OPENINGS[:4])


class _TextScores:
    """A text model is sampled from its whole vocabulary, at a temperature of 1."""

    def logits(self, hidden: Tensor, head: Tensor, made: Sequence[Sequence[int]]) -> Tensor:
        return (hidden @ head.T).to("cpu", torch.float32)

    def chances(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def token(self, pick: int, made: Sequence[int]) -> int:
        return pick

    def compare(self, expected: Sequence[Tensor], got: Sequence[Tensor]) -> Figures:
        figures = list(map(divergence, expected, got))  # one text at a time, since they are large
        return {name: fmean(each[name] for each in figures) for name in figures[0]}


_Scores = _TextScores | SpeechScores


@dataclass(frozen=True)
class _Sample:
    prompt: list[int]
    made: list[int]


def main(settings: Settings, args: Namespace) -> None:
    save(bench_precision(EngineSpec(model=settings.model), args.tokens), args.json)


def bench_precision(spec: EngineSpec, tokens: int) -> Figures:
    """The tokens are the float32 model's own, sampled from a fixed seed."""
    source, best = spec.sources()[0], Placement.best()
    scores, prompts = _task(spec, source)
    exact = open_checkpoint(source, best.device, torch.float32).load()
    samples = _sample(exact, scores, prompts, tokens)
    expected = _logits(exact, plain_ops, scores, samples)
    del exact

    count = sum(len(each.made) for each in samples)
    print(f"{source.name}, {count} tokens\n")
    print(f"{'Against float32':<52}{'KL (nats)':>10}{'Same top-1':>12}")
    results = {}
    for quantization in (None, *get_args(Quantization)):
        # Without a card that has this precision, the CPU rounds as one would, only slowly.
        placement = Placement(torch.device("cpu"), torch.bfloat16, quantization)
        if best.graphed and quantization in (None, *best.quantizations):
            placement = replace(placement, device=best.device, llm_ops=best.llm_ops)
        weights = open_checkpoint(source, placement.device, placement.dtype).load(quantization)
        figures = scores.compare(expected, _logits(weights, placement.llm_ops, scores, samples))
        del weights
        path = f"{placement.llm_path} on {placement.device_name}"
        results[placement.precision] = {"path": path, **figures}
        _print(path, figures)
    return {"model": source.name, "tokens": count, **results}


def _task(spec: EngineSpec, source: ModelSource) -> tuple[_Scores, list[list[int]]]:
    family = spec.family
    encode = load_tokenizer(source, family)
    if read_config(source).vocab_size > LAYOUT.first_id:
        voice = family.voices.names[0]
        prompts = [build_prompt(encode, family, voice, text) for text in _SENTENCES]
        return SpeechScores(family), prompts
    start = source.json("config.json").get("bos_token_id") or 0
    return _TextScores(), [[start, *encode(text)] for text in _OPENINGS]


def _sample(
    weights: Weights, scores: _Scores, prompts: list[list[int]], tokens: int
) -> list[_Sample]:
    """Continue each prompt for this many tokens, or up to and including the stop id."""
    device, longest = weights.norm.device, max(map(len, prompts))
    llama = Llama.for_batch(weights, plain_ops, len(prompts), longest + tokens)
    generator = torch.Generator().manual_seed(0)
    samples = [_Sample(prompt, []) for prompt in prompts]
    rows = [(token, slot, at) for slot, ids in enumerate(prompts) for at, token in enumerate(ids)]
    while rows:
        hidden = llama(*torch.tensor(rows, device=device).unbind(1))
        last_rows = {slot: index for index, (_, slot, _) in enumerate(rows)}
        histories = [samples[slot].made for slot in last_rows]
        logits = scores.logits(hidden[list(last_rows.values())], weights.head, histories)
        picks = scores.chances(logits).multinomial(1, generator=generator)[:, 0].tolist()
        rows = []
        for slot, made, pick in zip(last_rows, histories, picks, strict=True):
            made.append(scores.token(pick, made))
            if len(made) < tokens and made[-1] != LAYOUT.stop_id:
                rows.append((made[-1], slot, len(prompts[slot]) + len(made) - 1))
    return samples


def _logits(weights: Weights, ops: Ops, scores: _Scores, samples: list[_Sample]) -> list[Tensor]:
    """For each sample, the logits that each of its tokens would have been drawn from."""
    hidden = read_whole(weights, ops, [each.prompt + each.made[:-1] for each in samples])
    logits = []
    for sample, states in zip(samples, hidden, strict=True):
        histories = [sample.made[:count] for count in range(len(sample.made))]
        logits.append(scores.logits(states[-len(histories) :], weights.head, histories))
    return logits


def _print(path: str, figures: Figures) -> None:
    frame_positions = {f"  slot {at}": each for at, each in enumerate(figures.get("slots", ()))}
    for name, each in ({path: figures} | frame_positions).items():
        line = f"{name:<52}{each['kl']:>10.4f}{each['same_top_1']:>12.1%}"
        if "total_variation" in each:
            line += f"   {each['total_variation']:.1%} of draws differ"
        print(line, flush=True)
    if stop := figures.get("stop"):
        print(
            f"  The stop id could be drawn at {stop['places']} places in float32. Its chance "
            f"changes by at most {stop['largest_change']:.3f} anywhere.",
            flush=True,
        )
