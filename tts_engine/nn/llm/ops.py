"""A Llama's work that cuBLAS does not do, in plain torch. `kernels` must agree with this."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from tts_engine.nn.llm.cache import PAGE_TOKENS, pages_for
from tts_engine.nn.llm.scaled import Scaled, narrow

# Dividing by this in place of a temperature of 0 leaves all the probability with the best token.
GREEDY = 1e-5


class Places(NamedTuple):
    """Where each row of a batch belongs. A row is one token of one sequence."""

    slots: Tensor  # [rows]
    positions: Tensor  # [rows]
    table: Tensor  # [slot, page]


class Ops(Protocol):
    def add_norm(
        self, residual: Tensor, update: Scaled, weight: Tensor, eps: float, dtype: torch.dtype
    ) -> Scaled:
        """Add `update` to `residual` in place, and return the sum, RMS-normalised."""

    def rotate_and_store(
        self,
        qkv: Scaled,
        rotations: Tensor,
        cache: Tensor,
        places: Places,
        key_scale: float,
        value_scale: float,
    ) -> Tensor:
        """Apply RoPE, and put keys and values in the cache, divided by their scales.

        Returns the queries [rows, heads, dim], multiplied by the keys' scale to make up for it.
        """

    def attend(self, queries: Tensor, cache: Tensor, places: Places) -> Tensor:
        """Each row attends to its slot's cache, up to and including its own position.

        The result has the type and the scale of the cached values.
        """

    def gate(self, gate_up: Scaled, dtype: torch.dtype) -> Scaled:
        """SiLU of the first half of each row, times the second half."""

    def int8_linear(self, x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
        """`x` [rows, in] times int8 weights [out, in], and then each output times its scale.

        The sum is kept in float32, and the result has the type of `x`.
        """

    def sample(self, logits: Tensor, seen: Tensor, settings: Tensor, draws: Tensor) -> Tensor:
        """Penalty, temperature, top-k, top-p: vLLM's order, which Orpheus's settings are for.

        `logits` is [rows, candidates], and `seen` at least as wide. `settings` is [rows, 4]:
        temperature, top-p, top-k and penalty. Tokens that tie at a cut-off are all kept. `draws`
        has a uniform number from [0, 1) for each row; with the randomness given, a row's token
        cannot depend on what else is in the batch.
        """


def add_norm(
    residual: Tensor, update: Scaled, weight: Tensor, eps: float, dtype: torch.dtype
) -> Scaled:
    total = update.exact() + residual
    residual.copy_(total)
    return Scaled.of(functional.rms_norm(total, weight.shape, weight.float(), eps), dtype)


def rotate_and_store(
    qkv: Scaled,
    rotations: Tensor,
    cache: Tensor,
    places: Places,
    key_scale: float,
    value_scale: float,
) -> Tensor:
    _, _, kv_heads, _, dim = cache.shape
    heads = qkv.exact().unflatten(1, (-1, dim))
    cos, sin = rotations[places.positions, :, None].unbind(1)  # [rows, 1, dim / 2]
    low, high = heads[:, :-kv_heads].chunk(2, dim=-1)
    rotated = torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1)
    pages = places.table[places.slots, places.positions // PAGE_TOKENS]
    offsets = places.positions % PAGE_TOKENS
    cache[0, pages, :, offsets] = narrow(rotated[:, -kv_heads:] / key_scale, cache.dtype)
    cache[1, pages, :, offsets] = narrow(heads[:, -kv_heads:] / value_scale, cache.dtype)
    return (rotated[:, :-kv_heads] * key_scale).to(qkv.values.dtype)


def attend(queries: Tensor, cache: Tensor, places: Places) -> Tensor:
    result = torch.empty_like(queries)
    for slot in set(places.slots.tolist()):
        mine = places.slots == slot
        positions = places.positions[mine]
        length = int(positions.max()) + 1
        pages = cache.index_select(1, places.table[slot, : pages_for(length)]).to(queries.dtype)
        keys, values = pages.transpose(1, 2).flatten(2, 3)[:, None, :, :length]
        visible = torch.arange(length, device=positions.device) <= positions[:, None]
        result[mine] = functional.scaled_dot_product_attention(
            queries[mine].transpose(0, 1)[None], keys, values, visible, enable_gqa=True
        )[0].transpose(0, 1)
    return narrow(result, cache.dtype)


def gate(gate_up: Scaled, dtype: torch.dtype) -> Scaled:
    gates, values = gate_up.exact().chunk(2, dim=-1)
    return Scaled.of(functional.silu(gates) * values, dtype)


def int8_linear(x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    return (functional.linear(x.float(), weight.float()) * scales).to(x.dtype)


def sample(logits: Tensor, seen: Tensor, settings: Tensor, draws: Tensor) -> Tensor:
    temperature, top_p, top_k, penalty = settings[:, :, None].unbind(1)
    logits, count = logits.float(), logits.shape[1]
    penalised = torch.where(logits > 0, logits / penalty, logits * penalty)
    logits = torch.where(seen[:, :count], penalised, logits)
    chances = ((logits - logits.amax(1, keepdim=True)) / temperature.clamp(min=GREEDY)).exp()
    ranked = chances.sort(descending=True).values
    kth = ranked.gather(1, top_k.long().clamp(max=count) - 1)
    mass = ranked.where(ranked >= kth, 0).cumsum(1)
    # The nucleus ends with the token that takes its mass to top-p.
    least = ranked.gather(1, (mass < top_p * mass[:, -1:]).sum(1, keepdim=True))
    mass = chances.where(chances >= least, 0).cumsum(1)
    return (mass > draws[:, None] * mass[:, -1:]).byte().argmax(1)
