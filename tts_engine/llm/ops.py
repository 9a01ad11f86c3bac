"""The work between a Llama's matrix products, in plain torch. `kernels` must agree with this."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from tts_engine.llm.cache import PAGE_TOKENS, pages_for


@dataclass(frozen=True)
class Places:
    """Where each row of a batch belongs. A row is one token of one sequence."""

    seats: Tensor  # [rows]
    positions: Tensor  # [rows]
    table: Tensor  # [seat, page]


class Ops(Protocol):
    def add_norm(self, residual: Tensor, update: Tensor, weight: Tensor, eps: float) -> Tensor:
        """Add `update` to `residual` in place, and return the sum, RMS-normalised."""

    def rotate_and_store(
        self, qkv: Tensor, rotations: Tensor, cache: Tensor, places: Places
    ) -> Tensor:
        """Apply RoPE, put keys and values in the cache, and return queries [rows, heads, dim]."""

    def attend(self, queries: Tensor, cache: Tensor, places: Places) -> Tensor:
        """Each row attends to its seat's cache, up to and including its own position."""

    def gate(self, gate_up: Tensor) -> Tensor:
        """SiLU of the first half of each row, times the second half."""


def add_norm(residual: Tensor, update: Tensor, weight: Tensor, eps: float) -> Tensor:
    residual += update
    return functional.rms_norm(residual.float(), weight.shape, weight.float(), eps).to(weight.dtype)


def rotate_and_store(qkv: Tensor, rotations: Tensor, cache: Tensor, places: Places) -> Tensor:
    _, _, kv_heads, _, dim = cache.shape
    heads = qkv.unflatten(1, (-1, dim))
    cos, sin = rotations[places.positions, :, None].unbind(1)  # [rows, 1, dim / 2]
    low, high = heads[:, :-kv_heads].float().chunk(2, dim=-1)
    rotated = torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1).to(qkv.dtype)
    pages = places.table[places.seats, places.positions // PAGE_TOKENS]
    offsets = places.positions % PAGE_TOKENS
    cache[0, pages, :, offsets] = rotated[:, -kv_heads:]
    cache[1, pages, :, offsets] = heads[:, -kv_heads:]
    return rotated[:, :-kv_heads]


def attend(queries: Tensor, cache: Tensor, places: Places) -> Tensor:
    result = torch.empty_like(queries)
    for seat in set(places.seats.tolist()):
        mine = places.seats == seat
        positions = places.positions[mine]
        length = int(positions.max()) + 1
        pages = cache[:, places.table[seat, : pages_for(length)]]
        keys, values = pages.transpose(1, 2).flatten(2, 3)[:, None, :, :length]
        visible = torch.arange(length, device=positions.device) <= positions[:, None]
        result[mine] = functional.scaled_dot_product_attention(
            queries[mine].transpose(0, 1)[None], keys, values, visible, enable_gqa=True
        )[0].transpose(0, 1)
    return result


def gate(gate_up: Tensor) -> Tensor:
    gates, values = gate_up.chunk(2, dim=-1)
    return functional.silu(gates) * values
