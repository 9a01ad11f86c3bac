"""Inputs for attention alone, at a model's shapes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tts_engine.nn.llm.cache import PAGE_TOKENS, pages_for
from tts_engine.nn.llm.config import LlamaConfig
from tts_engine.nn.llm.ops import Places
from tts_engine.nn.llm.scaled import narrow
from tts_engine.nn.llm.weights import input_dtype
from tts_engine.nn.placement import Placement

# With these, a few keys decide each result, and an average of values is not too small for FP8.
_QUERY_GAIN, _VALUE_GAIN = 3, 16


def attention_inputs(
    config: LlamaConfig, placement: Placement, lengths: Sequence[int]
) -> tuple[Tensor, Tensor, Places]:
    """A row for each length. Its pages are shuffled, and NaN is wherever nothing should be read."""
    device = placement.device
    generator = torch.Generator(device).manual_seed(0)
    counts = [pages_for(length) for length in lengths]
    unused = sum(counts)
    shape = (2, unused + 1, config.kv_heads, PAGE_TOKENS, config.head_dim)
    cache = torch.randn(shape, generator=generator, device=device, dtype=placement.dtype)
    cache[1] *= _VALUE_GAIN
    cache[:, unused] = torch.nan
    table = torch.full((len(lengths), max(counts)), unused)
    shuffled = torch.randperm(unused, generator=torch.Generator().manual_seed(0)).split(counts)
    for row, (length, pages) in enumerate(zip(lengths, shuffled, strict=True)):
        table[row, : len(pages)] = pages
        cache[:, int(pages[-1]), :, (length - 1) % PAGE_TOKENS + 1 :] = torch.nan

    query_shape = (len(lengths), config.heads, config.head_dim)
    queries = torch.randn(query_shape, generator=generator, device=device, dtype=placement.dtype)
    slots, positions = torch.arange(len(lengths)), torch.tensor(lengths) - 1
    places = Places(slots.to(device), positions.to(device), table.to(device))
    dtype = input_dtype(placement.quantization, placement.dtype)
    return queries * _QUERY_GAIN, narrow(cache, dtype), places
