"""`ops.Ops` in Triton, for depthwise filters: one launch each, and one pass over the signal.

Every tensor given to these functions is contiguous. Arithmetic is in float32. A program takes a
tile of one row: some samples by some channels.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from tts_engine.snac.ops import Cursor, Filter, Memory

_TILE = 2048
_WIDEST_TILE = 64
_PI = tl.constexpr(math.pi)


@triton.jit
def _tile(TIME: tl.constexpr, WIDTH: tl.constexpr):
    """This program's row, samples [TIME, 1] and channels [1, WIDTH]."""
    t = tl.program_id(1) * TIME + tl.arange(0, TIME)
    c = tl.program_id(2) * WIDTH + tl.arange(0, WIDTH)
    return tl.program_id(0), t[:, None], c[None, :]


@triton.jit
def _snake(x, snake, c, CHANNELS: tl.constexpr):
    # Snake is worked out afresh for every tap, and `tl.sin` is dozens of instructions. The square
    # of the sine repeats every pi, and within half of that of zero this series is right to 4e-6.
    turns = x * (tl.load(snake + c, c < CHANNELS, 0.0) * (1 / _PI))
    angle = (turns - tl.floor(turns + 0.5)) * _PI
    square = angle * angle
    series = -1 / 6 + square * (1 / 120 + square * (-1 / 5040 + square * (1 / 362880)))
    sine = angle + angle * square * series
    return x + tl.load(snake + CHANNELS + c, c < CHANNELS, 0.0) * sine * sine


@triton.jit
def _recall(signal, t, c, LENGTH: tl.constexpr, CHANNELS: tl.constexpr):
    """Samples `t` of this stretch. Those before 0 come from the memory."""
    x, kept, start, stop = signal
    at = tl.where(t < 0, kept + (t + LENGTH) * CHANNELS, x + t * CHANNELS)
    return tl.load(at + c, (t >= start) & (t < stop) & (c < CHANNELS), 0.0).to(tl.float32)


@triton.jit
def _open(x, time, memory, cursor, row, t, c, LENGTH: tl.constexpr, CHANNELS: tl.constexpr):
    """A row's signal, for `_recall`. Also writes this tile of the memory's other side."""
    kept, rate, delay = memory
    seats, sides, frames, ends = cursor
    seat, side = tl.load(seats + row), tl.load(sides + row)
    start = (delay - tl.load(frames + row) * rate).to(tl.int32)
    stop = tl.minimum(start + tl.load(ends + row).to(tl.int32) * rate, time)
    kept += seat * 2 * LENGTH * CHANNELS
    signal = x + row * time * CHANNELS, kept + side * LENGTH * CHANNELS, start, stop
    newest = _recall(signal, time - LENGTH + t, c, LENGTH, CHANNELS)
    other_side = kept + (1 - side) * LENGTH * CHANNELS
    tl.store(other_side + t * CHANNELS + c, newest, (t < LENGTH) & (c < CHANNELS))
    return signal


@triton.jit
def _taps(
    signal, t, c, snake, weight, TAPS: tl.constexpr, LENGTH: tl.constexpr, CHANNELS: tl.constexpr
):
    total = tl.zeros([t.shape[0], c.shape[1]], tl.float32)
    for tap in tl.static_range(TAPS):
        x = _recall(signal, t - LENGTH + tap * (LENGTH // (TAPS - 1)), c, LENGTH, CHANNELS)
        if snake is not None:
            x = _snake(x, snake, c, CHANNELS)
        total += x * tl.load(weight + tap * CHANNELS + c, c < CHANNELS, 0.0)
    return total


@triton.jit
def _convolve(
    x,
    time,
    memory,
    cursor,
    snake,
    weight,
    bias,
    out,
    out_snake,
    skip,
    skip_bias,
    TAPS: tl.constexpr,
    LENGTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    TIME: tl.constexpr,
    WIDTH: tl.constexpr,
):
    row, t, c = _tile(TIME, WIDTH)
    signal = _open(x, time, memory, cursor, row, t, c, LENGTH, CHANNELS)
    at, inside = (row * time + t) * CHANNELS + c, (t < time) & (c < CHANNELS)
    y = _taps(signal, t, c, snake, weight, TAPS, LENGTH, CHANNELS)
    y += tl.load(bias + c, c < CHANNELS, 0.0)
    if skip is not None:
        y = _snake(y, out_snake, c, CHANNELS)
        held = _recall(signal, t - LENGTH // 2, c, LENGTH, CHANNELS)
        tl.store(skip + at, held + tl.load(skip_bias + c, c < CHANNELS, 0.0), inside)
    tl.store(out + at, y, inside)


def convolve(x: Tensor, memory: Memory, cursor: Cursor, filter: Filter) -> Tensor:
    out = torch.empty_like(x)
    _launch(_convolve, x, memory, cursor, *filter, out, None, None, None, len(filter.weight))
    return out


def branch(
    x: Tensor, memory: Memory, cursor: Cursor, filter: Filter, snake: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    out, skip = torch.empty_like(x), torch.empty_like(x)
    _launch(_convolve, x, memory, cursor, *filter, out, snake, skip, bias, len(filter.weight))
    return out, skip


@triton.jit
def _pair(
    x,
    time,
    memory,
    cursor,
    snake,
    out,
    LENGTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    TIME: tl.constexpr,
    WIDTH: tl.constexpr,
):
    row, t, c = _tile(TIME, WIDTH)
    signal = _open(x, time, memory, cursor, row, t, c, LENGTH, CHANNELS)
    for half in tl.static_range(2):
        y = _snake(_recall(signal, t - 1 + half, c, LENGTH, CHANNELS), snake, c, CHANNELS)
        tl.store(out + ((row * time + t) * 2 + half) * CHANNELS + c, y, (t < time) & (c < CHANNELS))


def pair(x: Tensor, memory: Memory, cursor: Cursor, snake: Tensor) -> Tensor:
    rows, time, channels = x.shape
    out = x.new_empty(rows, time, 2 * channels)
    _launch(_pair, x, memory, cursor, snake, out)
    return out


@triton.jit
def _add_noise(
    x,
    gain,
    noise,
    starts,
    out,
    time,
    NOISE: tl.constexpr,
    CHANNELS: tl.constexpr,
    TIME: tl.constexpr,
    WIDTH: tl.constexpr,
):
    row, t, c = _tile(TIME, WIDTH)
    at, inside = (row * time + t) * CHANNELS + c, (t < time) & (c < CHANNELS)
    drawn = tl.load(noise + (tl.load(starts + row) + t) % NOISE)
    y = tl.load(x + at, inside).to(tl.float32) + tl.load(gain + at, inside).to(tl.float32) * drawn
    tl.store(out + at, y, inside)


def add_noise(x: Tensor, gain: Tensor, noise: Tensor, starts: Tensor) -> Tensor:
    rows, time, channels = x.shape
    out = torch.empty_like(x)
    grid, tile = _tiling(rows, time, channels, _WIDEST_TILE)
    _add_noise[grid](x, gain, noise, starts, out, time, len(noise), channels, *tile)
    return out


@triton.jit
def _emit(
    x,
    time,
    memory,
    cursor,
    snake,
    weight,
    bias,
    out,
    TAPS: tl.constexpr,
    LENGTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    TIME: tl.constexpr,
    WIDTH: tl.constexpr,
):
    row, t, c = _tile(TIME, WIDTH)
    signal = _open(x, time, memory, cursor, row, t, c, LENGTH, CHANNELS)
    y = tl.sum(_taps(signal, t, c, snake, weight, TAPS, LENGTH, CHANNELS), 1, keep_dims=True)
    tl.store(out + row * time + t, 2 * tl.sigmoid(2 * (y + tl.load(bias))) - 1, t < time)  # tanh


def emit(x: Tensor, memory: Memory, cursor: Cursor, filter: Filter) -> Tensor:
    out = x.new_empty(x.shape[:2], dtype=torch.float32)
    _launch(_emit, x, memory, cursor, *filter, out, len(filter.weight), widest=_TILE)
    return out


def _launch(
    kernel: Any, x: Tensor, memory: Memory, cursor: Cursor, *args: Any, widest: int = _WIDEST_TILE
) -> None:
    rows, time, channels = x.shape
    length = memory.kept.shape[2]
    # The memory may be longer than the stretch, and all of it must be written.
    grid, tile = _tiling(rows, max(time, length), channels, widest)
    kernel[grid](x, time, (memory.kept, *memory.tap), tuple(cursor), *args, length, channels, *tile)


def _tiling(rows: int, time: int, channels: int, widest: int) -> tuple[tuple[int, ...], ...]:
    width = min(triton.next_power_of_2(channels), widest)
    samples = min(triton.next_power_of_2(time), _TILE // width)
    return (rows, triton.cdiv(time, samples), triton.cdiv(channels, width)), (samples, width)
