"""`sayline bench precision`: how far bf16 and FP8 take a Llama's predictions from float32's."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from sayline.engines import EngineSpec
from tts_engine.hub import ModelSource
from tts_engine.llm import ops as plain_ops
from tts_engine.llm.model import Llama, read_whole
from tts_engine.llm.weights import Weights, open_checkpoint, read_config
from tts_engine.orpheus.family import LAYOUT
from tts_engine.orpheus.prompt import build_prompt, load_tokenizer
from tts_engine.placement import Placement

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


def bench_precision(spec: EngineSpec, tokens: int) -> dict[str, Any]:
    """The text is the float32 model's own, sampled at temperature 1 from a fixed seed."""
    source, best = spec.sources()[0], Placement.best()
    exact = open_checkpoint(source, best.device, torch.float32).load()
    sequences = _continue(exact, _prompts(spec, source), tokens)
    expected = read_whole(exact, plain_ops, sequences)
    head = exact.head
    del exact

    print(f"{source.name}, {len(sequences) * tokens} tokens\n")
    print(f"{'Against float32':<52}{'KL (nats)':>10}{'Same top-1':>12}")
    results = {}
    for quantization in (None, "fp8"):
        # Without a card that has FP8, the CPU rounds as one would, only slowly.
        placement = Placement(torch.device("cpu"), torch.bfloat16, quantization)
        if best.graphed and quantization in (None, best.quantization):
            placement = replace(placement, device=best.device, llm_ops=best.llm_ops)
        weights = open_checkpoint(source, placement.device, placement.dtype).load(quantization)
        scores = [
            _compare(want[-tokens:] @ head.T, got[-tokens:] @ weights.head.T)
            for want, got in zip(
                expected, read_whole(weights, placement.llm_ops, sequences), strict=True
            )
        ]
        kl, same = torch.stack(scores).mean(0).tolist()
        path = f"{placement.llm_path} on {placement.device_name}"
        results[placement.precision] = {"path": path, "kl": kl, "same_top_1": same}
        print(f"{path:<52}{kl:>10.4f}{same:>12.1%}", flush=True)
    return {"model": source.name, **results}


def _prompts(spec: EngineSpec, source: ModelSource) -> list[list[int]]:
    family = spec.family
    encode = load_tokenizer(source, family)
    if read_config(source).vocab_size > LAYOUT.first_id:
        return [build_prompt(encode, family, family.voices.names[0], text) for text in _OPENINGS]
    start = source.json("config.json").get("bos_token_id") or 0
    return [[start, *encode(text)] for text in _OPENINGS]


def _continue(weights: Weights, prompts: list[list[int]], tokens: int) -> list[list[int]]:
    """The prompts and what follows them, but for the last token, which predicts nothing here."""
    device, longest = weights.norm.device, max(map(len, prompts))
    llama = Llama.for_batch(weights, plain_ops, len(prompts), longest + tokens)
    generator = torch.Generator(device).manual_seed(0)
    sequences = [list(prompt) for prompt in prompts]
    rows = [(token, seat, at) for seat, ids in enumerate(prompts) for at, token in enumerate(ids)]
    rows.sort(key=lambda row: row[2] == len(prompts[row[1]]) - 1)  # each one's last at the end
    for _ in range(tokens - 1):
        hidden = llama(*torch.tensor(rows, device=device).unbind(1))[-len(prompts) :]
        picks = (hidden @ weights.head.T).softmax(1).multinomial(1, generator=generator)
        for sequence, token in zip(sequences, picks[:, 0].tolist(), strict=True):
            sequence.append(token)
        rows = [(ids[-1], seat, len(ids) - 1) for seat, ids in enumerate(sequences)]
    return sequences


def _compare(expected: Tensor, got: Tensor) -> Tensor:
    """The mean KL divergence, and the share of places with the same likeliest token."""
    expected, got = expected.log_softmax(1), got.to(expected).log_softmax(1)
    kl = (expected.exp() * (expected - got)).sum(1).mean()
    return torch.stack([kl, (expected.argmax(1) == got.argmax(1)).float().mean()])
