"""`ops.Ops` in Triton: one launch each, and nothing that a CUDA graph cannot hold.

Every tensor given to these functions is contiguous. Arithmetic is in float32. Offsets into the
cache are 64 bits wide, as its table is. Those into a batch take 32, which hold 130,000 of the
widest rows of Orpheus-3B.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tts_engine.nn.llm import ops, scaled
from tts_engine.nn.llm.int8_kernel import int8_linear as int8_linear
from tts_engine.nn.llm.ops import Places
from tts_engine.nn.llm.scaled import FP8, Scaled

# Attention's page table takes three stages, and two more load one page while the last is worked on.
# A graph keeps the settings that it was captured with.
ATTENTION_STAGES = 5
ATTENTION_WARPS = 4

# What a program's page buffers may take of the 99 KB of shared memory on the smallest cards.
_PAGE_BUFFER_BYTES = 80 << 10
_FP8_MAX = tl.constexpr(scaled.FP8_MAX)
_MIN_PEAK = tl.constexpr(scaled.MIN_PEAK)
_GREEDY = tl.constexpr(ops.GREEDY)


@triton.jit
def _load_scaled(at, inside, scales):
    """Part of the row that this program is for."""
    x = tl.load(at, inside, 0.0).to(tl.float32)
    if scales is not None:
        x *= tl.load(scales + tl.program_id(0))
    return x


@triton.jit
def _store_scaled(at, x, inside, scales):
    """The whole of that row. A GPU's conversion to FP8 saturates, so nothing here clamps."""
    if scales is not None:
        scale = tl.maximum(tl.max(tl.abs(x)), _MIN_PEAK) / _FP8_MAX
        tl.store(scales + tl.program_id(0), scale)
        x *= 1 / scale
    tl.store(at, x, inside)


@triton.jit
def _add_norm(
    residual,
    update,
    update_scales,
    out,
    out_scales,
    weight,
    eps,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    columns = tl.arange(0, BLOCK)
    inside = columns < WIDTH
    at = tl.program_id(0) * WIDTH + columns
    gain = tl.load(weight + columns, inside, 0.0).to(tl.float32)
    total = tl.load(residual + at, inside, 0.0).to(tl.float32)
    total += _load_scaled(update + at, inside, update_scales)
    tl.store(residual + at, total, inside)
    normed = total * tl.rsqrt(tl.sum(total * total) / WIDTH + eps) * gain
    _store_scaled(out + at, normed, inside, out_scales)


def add_norm(
    residual: Tensor, update: Scaled, weight: Tensor, eps: float, dtype: torch.dtype
) -> Scaled:
    rows, width = residual.shape
    out = _empty(rows, width, dtype, residual.device)
    _add_norm[rows,](residual, *update, *out, weight, eps, width, _block(width), num_warps=8)
    return out


@triton.jit
def _rotate(source, target, inside, scales, cos, sin, DIM: tl.constexpr):
    """`source` and `target` point at the first half of each head: [heads, DIM / 2]."""
    low = _load_scaled(source, inside, scales)
    high = _load_scaled(source + DIM // 2, inside, scales)
    tl.store(target, low * cos - high * sin, inside)
    tl.store(target + DIM // 2, high * cos + low * sin, inside)


@triton.jit
def _rotate_and_store(
    qkv,
    scales,
    rotations,
    queries,
    keys,
    values,
    slots,
    positions,
    table,
    table_width,
    key_scale,
    value_scale,
    HEADS: tl.constexpr,
    HEADS_BLOCK: tl.constexpr,
    KV_HEADS: tl.constexpr,
    KV_BLOCK: tl.constexpr,
    DIM: tl.constexpr,
    PAGE: tl.constexpr,
):
    row = tl.program_id(0)
    half, whole = tl.arange(0, DIM // 2)[None, :], tl.arange(0, DIM)[None, :]
    position = tl.load(positions + row)
    page = tl.load(table + tl.load(slots + row) * table_width + position // PAGE)
    cos = tl.load(rotations + position * DIM + half)
    sin = tl.load(rotations + position * DIM + DIM // 2 + half)
    qkv += row * (HEADS + 2 * KV_HEADS) * DIM

    head = tl.arange(0, HEADS_BLOCK)[:, None]
    source, target = qkv + head * DIM + half, queries + (row * HEADS + head) * DIM + half
    _rotate(source, target, head < HEADS, scales, cos * key_scale, sin * key_scale, DIM)

    kv_head = tl.arange(0, KV_BLOCK)[:, None]
    real = kv_head < KV_HEADS
    key = qkv + (HEADS + kv_head) * DIM
    cached = ((page * KV_HEADS + kv_head) * PAGE + position % PAGE) * DIM
    _rotate(key + half, keys + cached + half, real, scales, cos / key_scale, sin / key_scale, DIM)
    value = _load_scaled(key + KV_HEADS * DIM + whole, real, scales)
    tl.store(values + cached + whole, value / value_scale, real)


def rotate_and_store(
    qkv: Scaled,
    rotations: Tensor,
    cache: Tensor,
    places: Places,
    key_scale: float,
    value_scale: float,
) -> Tensor:
    _, _, kv_heads, page, dim = cache.shape
    rows, heads = len(qkv.values), qkv.values.shape[1] // dim - 2 * kv_heads
    queries = qkv.values.new_empty(rows, heads, dim)
    sizes = heads, _block(heads), kv_heads, _block(kv_heads), dim, page
    _rotate_and_store[rows,](
        *qkv, rotations, queries, *_paging(cache, places), key_scale, value_scale, *sizes
    )
    return queries


@triton.jit
def _attend(
    queries,
    out,
    keys,
    values,
    slots,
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
    if keys.dtype.element_ty == tl.float8e4nv:
        query = query.to(tl.float32).to(tl.float16)  # which FP8 widens to in one instruction
    length = tl.load(positions + row).to(tl.int32) + 1
    pages = table + tl.load(slots + row) * table_width

    top = tl.full([GROUP_BLOCK], float("-inf"), tl.float32)
    total = tl.zeros([GROUP_BLOCK], tl.float32)
    mixed = tl.zeros([GROUP_BLOCK, DIM], tl.float32)
    for index in range(0, tl.cdiv(length, PAGE)):
        page = tl.load(pages + index)
        at = ((page * KV_HEADS + kv_head) * PAGE + tokens[:, None]) * DIM + dims[None, :]
        written = index * PAGE + tokens < length
        key = tl.load(keys + at, written[:, None], 0.0).to(query.dtype)  # [PAGE, DIM]
        value = tl.load(values + at, written[:, None], 0.0).to(query.dtype)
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
    block = max(16, _block(group))  # the smallest that `tl.dot` takes
    out = torch.empty_like(queries, dtype=cache.dtype)
    buffers = max(1, _PAGE_BUFFER_BYTES // (2 * page * dim * cache.dtype.itemsize))
    options = {"num_stages": min(ATTENTION_STAGES, 1 + 2 * buffers), "num_warps": ATTENTION_WARPS}
    sizes = group, block, kv_heads, dim, page
    _attend[rows, kv_heads](queries, out, *_paging(cache, places), dim**-0.5, *sizes, **options)
    return out


@triton.jit
def _gate(gate_up, scales, out, out_scales, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside = columns < WIDTH
    gates = _load_scaled(gate_up + row * 2 * WIDTH + columns, inside, scales)
    values = _load_scaled(gate_up + (row * 2 + 1) * WIDTH + columns, inside, scales)
    gated = gates * tl.sigmoid(gates) * values
    _store_scaled(out + row * WIDTH + columns, gated, inside, out_scales)


def gate(gate_up: Scaled, dtype: torch.dtype) -> Scaled:
    rows, width = len(gate_up.values), gate_up.values.shape[1] // 2
    out = _empty(rows, width, dtype, gate_up.values.device)
    _gate[rows,](*gate_up, *out, width, _block(width), num_warps=16)
    return out


@triton.jit
def _keep_best(chances, weights, goal):
    """Zero all but the highest chances whose weights add up to `goal`.

    There is no sort. Floats that are not negative order as their bits do, so the cut-off is found
    a bit at a time.
    """
    bits = chances.to(tl.int32, bitcast=True)
    cutoff = tl.full([], 0, tl.int32)
    for place in range(30):
        trial = cutoff | (1 << 29 >> place)
        cutoff = tl.where(tl.sum(tl.where(bits >= trial, weights, 0.0)) >= goal, trial, cutoff)
    return tl.where(bits >= tl.minimum(cutoff, tl.max(bits)), chances, 0.0)


@triton.jit
def _sample(
    logits, seen, settings, draws, out, SEEN: tl.constexpr, COUNT: tl.constexpr, BLOCK: tl.constexpr
):
    row, ids = tl.program_id(0), tl.arange(0, BLOCK)
    inside = ids < COUNT
    temperature, top_p = tl.load(settings + row * 4), tl.load(settings + row * 4 + 1)
    top_k, penalty = tl.load(settings + row * 4 + 2), tl.load(settings + row * 4 + 3)
    x = tl.load(logits + row * COUNT + ids, inside, float("-inf")).to(tl.float32)
    repeated = tl.load(seen + row * SEEN + ids, inside, 0) != 0
    x = tl.where(repeated, tl.where(x > 0, x / penalty, x * penalty), x)
    chances = tl.exp((x - tl.max(x)) / tl.maximum(temperature, _GREEDY))
    if top_k < COUNT:
        chances = _keep_best(chances, tl.full([BLOCK], 1.0, tl.float32), top_k)
    chances = _keep_best(chances, chances, top_p * tl.sum(chances))
    reached = tl.cumsum(chances, 0) > tl.load(draws + row) * tl.sum(chances)
    # Whatever rounding or a NaN does, the result is a valid id.
    last = tl.max(tl.where(chances > 0, ids, 0))
    tl.store(out + row, tl.min(tl.where(reached & (chances > 0), ids, last)))


def sample(logits: Tensor, seen: Tensor, settings: Tensor, draws: Tensor) -> Tensor:
    rows, count = logits.shape
    out = torch.empty(rows, dtype=torch.int64, device=logits.device)
    _sample[rows,](
        logits, seen, settings, draws, out, seen.shape[1], count, _block(count), num_warps=8
    )
    return out


def _block(size: int) -> int:
    return int(triton.next_power_of_2(size))


def _empty(rows: int, width: int, dtype: torch.dtype, device: torch.device) -> Scaled:
    scales = torch.empty(rows, device=device) if dtype == FP8 else None
    return Scaled(torch.empty(rows, width, dtype=dtype, device=device), scales)


def _paging(cache: Tensor, places: Places) -> tuple[Tensor | int, ...]:
    return cache[0], cache[1], *places, places.table.shape[1]
