"""`ops.Ops` in Triton: one launch each, and nothing that a CUDA graph cannot hold.

Every tensor given to these functions is contiguous.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tts_engine.llm.ops import Places


@triton.jit
def _add_norm(residual, update, weight, out, eps, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside = columns < WIDTH
    at = tl.program_id(0) * WIDTH + columns
    total = tl.load(residual + at, inside, 0.0).to(tl.float32)
    total += tl.load(update + at, inside, 0.0).to(tl.float32)
    tl.store(residual + at, total, inside)
    scale = tl.rsqrt(tl.sum(total * total) / WIDTH + eps)
    tl.store(out + at, total * scale * tl.load(weight + columns, inside).to(tl.float32), inside)


def add_norm(residual: Tensor, update: Tensor, weight: Tensor, eps: float) -> Tensor:
    rows, width = residual.shape
    out = torch.empty_like(residual)
    _add_norm[rows,](residual, update, weight, out, eps, width, triton.next_power_of_2(width))
    return out


@triton.jit
def _rotate_and_store(
    qkv,
    rotations,
    queries,
    keys,
    values,
    seats,
    positions,
    table,
    table_width,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    PAGE: tl.constexpr,
):
    # One program for each query head and each key head. The latter also copies its values.
    row, head = tl.program_id(0), tl.program_id(1)
    half = tl.arange(0, DIM // 2)
    position = tl.load(positions + row)
    cos = tl.load(rotations + position * DIM + half)
    sin = tl.load(rotations + position * DIM + DIM // 2 + half)
    source = qkv + (row * (HEADS + 2 * KV_HEADS) + head) * DIM
    low = tl.load(source + half).to(tl.float32)
    high = tl.load(source + DIM // 2 + half).to(tl.float32)
    new_low = low * cos - high * sin
    new_high = high * cos + low * sin
    if head < HEADS:
        query = queries + (row * HEADS + head) * DIM
        tl.store(query + half, new_low)
        tl.store(query + DIM // 2 + half, new_high)
    else:
        page = tl.load(table + tl.load(seats + row) * table_width + position // PAGE)
        at = ((page * KV_HEADS + head - HEADS) * PAGE + position % PAGE) * DIM
        tl.store(keys + at + half, new_low)
        tl.store(keys + at + DIM // 2 + half, new_high)
        whole = tl.arange(0, DIM)
        tl.store(values + at + whole, tl.load(source + KV_HEADS * DIM + whole))


def rotate_and_store(qkv: Tensor, rotations: Tensor, cache: Tensor, places: Places) -> Tensor:
    _, _, kv_heads, page, dim = cache.shape
    rows, heads = len(qkv), qkv.shape[1] // dim - 2 * kv_heads
    queries = qkv.new_empty(rows, heads, dim)
    _rotate_and_store[rows, heads + kv_heads](
        qkv, rotations, queries, *_paging(cache, places), heads, kv_heads, dim, page, num_warps=1
    )
    return queries


@triton.jit
def _attend(
    queries,
    out,
    keys,
    values,
    seats,
    positions,
    table,
    table_width,
    scale,
    GROUP: tl.constexpr,
    GROUP_BLOCK: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    PAGE: tl.constexpr,
):
    # One program for each KV head of each row, so that the query heads that share it read each
    # page once. The softmax is kept as a running maximum and sum.
    row, kv_head = tl.program_id(0), tl.program_id(1)
    group, dims, tokens = tl.arange(0, GROUP_BLOCK), tl.arange(0, DIM), tl.arange(0, PAGE)
    heads_at = ((row * KV_HEADS + kv_head) * GROUP + group[:, None]) * DIM + dims[None, :]
    real_heads = group[:, None] < GROUP
    query = tl.load(queries + heads_at, real_heads, 0.0)  # [GROUP_BLOCK, DIM]
    length = tl.load(positions + row).to(tl.int32) + 1
    pages = table + tl.load(seats + row) * table_width

    top = tl.full([GROUP_BLOCK], float("-inf"), tl.float32)
    total = tl.zeros([GROUP_BLOCK], tl.float32)
    mixed = tl.zeros([GROUP_BLOCK, DIM], tl.float32)
    for index in range(0, tl.cdiv(length, PAGE)):
        page = tl.load(pages + index)
        at = ((page * KV_HEADS + kv_head) * PAGE + tokens[:, None]) * DIM + dims[None, :]
        written = index * PAGE + tokens < length
        key = tl.load(keys + at, written[:, None], 0.0)  # [PAGE, DIM]
        value = tl.load(values + at, written[:, None], 0.0)
        scores = tl.where(written[None, :], tl.dot(query, tl.trans(key)) * scale, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights = tl.exp(scores - new_top[:, None])
        decay = tl.exp(top - new_top)
        total = total * decay + tl.sum(weights, 1)
        mixed = mixed * decay[:, None] + tl.dot(weights.to(value.dtype), value)
        top = new_top
    tl.store(out + heads_at, mixed / total[:, None], real_heads)


def attend(queries: Tensor, cache: Tensor, places: Places) -> Tensor:
    _, _, kv_heads, page, dim = cache.shape
    rows, heads, _ = queries.shape
    group = heads // kv_heads
    block = max(16, triton.next_power_of_2(group))  # the smallest that `tl.dot` takes
    out = torch.empty_like(queries)
    _attend[rows, kv_heads](
        queries, out, *_paging(cache, places), dim**-0.5, group, block, kv_heads, dim, page
    )
    return out


@triton.jit
def _gate(gate_up, out, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < WIDTH
    gates = tl.load(gate_up + row * 2 * WIDTH + columns, inside, 0.0).to(tl.float32)
    values = tl.load(gate_up + (row * 2 + 1) * WIDTH + columns, inside, 0.0).to(tl.float32)
    tl.store(out + row * WIDTH + columns, gates * tl.sigmoid(gates) * values, inside)


def gate(gate_up: Tensor) -> Tensor:
    rows, width, block = len(gate_up), gate_up.shape[1] // 2, 1024
    out = gate_up.new_empty(rows, width)
    _gate[rows, triton.cdiv(width, block)](gate_up, out, width, block)
    return out


def _paging(cache: Tensor, places: Places) -> tuple[Tensor | int, ...]:
    return cache[0], cache[1], places.seats, places.positions, places.table, places.table.shape[1]
