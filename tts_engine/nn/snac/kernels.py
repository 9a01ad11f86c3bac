"""`ops.Ops` in Triton, for depthwise filters: one launch each, and one pass over the signal.

Every tensor given to these functions is contiguous. Arithmetic is in float32. A row's signal is
addressed flat, as `sample * channels + channel`; only the offset of the row itself needs 64 bits.
Sizes are arguments and not constants, so that all of SNAC's layers share five compiled kernels.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from tts_engine.nn.snac.ops import Cursor, Filter, Memory

# A filter's program works on TILE_LANES lanes at once. A lane makes TILE_SAMPLES outputs of one
# channel, a dilation apart, so that they share their inputs. More samples repeat less of Snake, and
# take more registers. A graph keeps the settings that it was captured with.
TILE_LANES = 512
TILE_SAMPLES = 8
WARPS = 4

_PI = tl.constexpr(math.pi)
# Triton would otherwise compile again for each of these that is 1, or a multiple of 16.
_VARYING = ["time", "length", "rate", "delay"]


@triton.jit
def _load_snake(snake, c, channels):
    """For each channel: half-turns for each unit of input, and the height of the sine's square."""
    return tl.load(snake + c) * (1 / _PI), tl.load(snake + channels + c)


@triton.jit
def _snake(x, curve):
    # `tl.sin` is dozens of instructions. The square of the sine repeats every half-turn, and within
    # half of that of zero this minimax polynomial is right to 1e-6.
    frequency, height = curve
    half_turns = x * frequency
    rest = half_turns - tl.floor(half_turns + 0.5)
    square = rest * rest
    series = 42.643426 + square * (-29.426273 + square * 10.581298)
    return x + height * square * (9.8695248 + square * (-32.46514 + square * series))


@triton.jit
def _row():
    return tl.program_id(1).to(tl.int64)


@triton.jit
def _lanes(LANES: tl.constexpr):
    return tl.program_id(0) * LANES + tl.arange(0, LANES)


@triton.jit
def _recall(signal, at):
    """The stretch at these offsets. Those before 0 come from the memory."""
    x, memory_end, start, stop = signal
    return tl.load(tl.where(at < 0, memory_end + at, x + at), (at >= start) & (at < stop), 0.0)


@triton.jit
def _open(x, kept, cursor, time, length, rate, delay, channels, LANES: tl.constexpr):
    """This row's signal, for `_recall`. Also writes these lanes of the memory's other side."""
    slots, sides, frames, ends = cursor
    row = _row()
    slot, side = tl.load(slots + row), tl.load(sides + row)
    # The utterance's ends are brought within reach before they are narrowed to 32 bits.
    first = delay - tl.load(frames + row) * rate
    last = first + tl.load(ends + row) * rate
    start = tl.minimum(tl.maximum(first, -length), time).to(tl.int32) * channels
    stop = tl.minimum(tl.maximum(last, -length), time).to(tl.int32) * channels
    size, memory_size = time * channels, length * channels
    signal = x + row * size, kept + (slot * 2 + side + 1) * memory_size, start, stop
    if tl.program_id(0) * LANES < memory_size:
        at = _lanes(LANES)
        newest = _recall(signal, size - memory_size + at)
        tl.store(kept + (slot * 2 + 1 - side) * memory_size + at, newest, at < memory_size)
    return signal


@triton.jit
def _filter(signal, at, step, c, channels, snake, weight, TAPS: tl.constexpr, COUNT: tl.constexpr):
    """The outputs at `at`, `at + step` and so on, and the inputs from `TAPS - 1` steps before.

    Both are tuples, which live in registers. Each input is loaded, and goes through Snake, once.
    """
    inputs, activated, weights, outputs = (), (), (), ()  # type: Any, Any, Any, Any
    for index in tl.static_range(COUNT + TAPS - 1):
        inputs += (_recall(signal, at + (index - (TAPS - 1)) * step),)
    for tap in tl.static_range(TAPS):
        weights += (tl.load(weight + tap * channels + c),)
    if snake is not None:
        curve = _load_snake(snake, c, channels)
    for index in tl.static_range(COUNT + TAPS - 1):
        x = inputs[index].to(tl.float32)
        if snake is not None:
            x = _snake(x, curve)
        activated += (x,)
    for index in tl.static_range(COUNT):
        total = activated[index] * weights[0]
        for tap in tl.static_range(1, TAPS):
            total += activated[index + tap] * weights[tap]
        outputs += (total,)
    return outputs, inputs


@triton.jit(do_not_specialize=_VARYING)
def _convolve(
    x,
    kept,
    cursor,
    time,
    length,
    rate,
    delay,
    channels,
    snake,
    weight,
    bias,
    out,
    out_snake,
    skip,
    skip_bias,
    TAPS: tl.constexpr,
    SAMPLES: tl.constexpr,
    LANES: tl.constexpr,
):
    signal = _open(x, kept, cursor, time, length, rate, delay, channels, LANES)
    # Each `step` lanes in turn cover `SAMPLES * step` numbers of the stretch.
    size, step = time * channels, length // (TAPS - 1) * channels
    if tl.program_id(0) * LANES // step * SAMPLES * step >= size:
        return  # this program was there for the memory alone
    lanes = _lanes(LANES)
    first, c = lanes // step * SAMPLES * step + lanes % step, lanes % channels
    sums, inputs = _filter(signal, first, step, c, channels, snake, weight, TAPS, SAMPLES)
    bias = tl.load(bias + c)
    out += _row() * size
    if skip is not None:
        curve, skip_bias = _load_snake(out_snake, c, channels), tl.load(skip_bias + c)
        skip += _row() * size
    for index in tl.static_range(SAMPLES):
        at, y = first + index * step, sums[index] + bias
        if skip is not None:
            y = _snake(y, curve)
            tl.store(skip + at, inputs[index + TAPS // 2].to(tl.float32) + skip_bias, at < size)
        tl.store(out + at, y, at < size)


def convolve(x: Tensor, memory: Memory, cursor: Cursor, filter: Filter) -> Tensor:
    out = torch.empty_like(x)
    _launch_convolve(x, memory, cursor, filter, out, None, None, None)
    return out


def branch(
    x: Tensor, memory: Memory, cursor: Cursor, filter: Filter, snake: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    out, skip = torch.empty_like(x), torch.empty_like(x)
    _launch_convolve(x, memory, cursor, filter, out, snake, skip, bias)
    return out, skip


def _launch_convolve(
    x: Tensor, memory: Memory, cursor: Cursor, filter: Filter, *rest: Tensor | None
) -> None:
    _, time, channels = x.shape
    taps = len(filter.weight)
    dilation = memory.kept.shape[2] // (taps - 1)
    lanes = triton.cdiv(time, TILE_SAMPLES * dilation) * dilation * channels
    _launch(_convolve, lanes, TILE_LANES, x, memory, cursor, *filter, *rest, taps, TILE_SAMPLES)


@triton.jit(do_not_specialize=_VARYING)
def _pair(x, kept, cursor, time, length, rate, delay, channels, snake, out, LANES: tl.constexpr):
    signal = _open(x, kept, cursor, time, length, rate, delay, channels, LANES)
    # Sample `t - 1` goes through Snake once. It ends pair `t - 1`, and begins pair `t`.
    lanes, size = _lanes(LANES), time * channels
    at, c = lanes - channels, lanes % channels
    y = _snake(_recall(signal, at).to(tl.float32), _load_snake(snake, c, channels))
    pair_at = out + _row() * 2 * size + lanes // channels * 2 * channels + c
    tl.store(pair_at - channels, y, (at >= 0) & (at < size))
    tl.store(pair_at, y, lanes < size)


def pair(x: Tensor, memory: Memory, cursor: Cursor, snake: Tensor) -> Tensor:
    rows, time, channels = x.shape
    out = x.new_empty(rows, time, 2 * channels)
    _launch(_pair, (time + 1) * channels, _plain_tile(), x, memory, cursor, snake, out)
    return out


@triton.jit(do_not_specialize=["time"])
def _add_noise(
    x, gain, noise, starts, out, time, channels, NOISE: tl.constexpr, LANES: tl.constexpr
):
    lanes, size = _lanes(LANES), time * channels
    at, inside = _row() * size + lanes, lanes < size
    drawn = tl.load(noise + (tl.load(starts + _row()) + lanes // channels) % NOISE)
    y = tl.load(x + at, inside).to(tl.float32) + tl.load(gain + at, inside).to(tl.float32) * drawn
    tl.store(out + at, y, inside)


def add_noise(x: Tensor, gain: Tensor, noise: Tensor, starts: Tensor) -> Tensor:
    rows, time, channels = x.shape
    out, tile = torch.empty_like(x), _plain_tile()
    _add_noise[triton.cdiv(time * channels, tile), rows](
        x, gain, noise, starts, out, time, channels, len(noise), tile, num_warps=WARPS
    )
    return out


@triton.jit(do_not_specialize=_VARYING)
def _emit(
    x,
    kept,
    cursor,
    time,
    length,
    rate,
    delay,
    channels,
    snake,
    weight,
    bias,
    out,
    TAPS: tl.constexpr,
    SAMPLES: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
):
    signal = _open(x, kept, cursor, time, length, rate, delay, channels, LANES)
    # The channels are summed, so here they have an axis of their own, padded to WIDTH.
    dilation, runs = length // (TAPS - 1), _lanes(LANES // WIDTH)[:, None]
    first = runs // dilation * SAMPLES * dilation + runs % dilation
    columns = tl.arange(0, WIDTH)[None, :]
    c, step = columns % CHANNELS, dilation * CHANNELS
    sums, _ = _filter(signal, first * CHANNELS + c, step, c, CHANNELS, snake, weight, TAPS, SAMPLES)
    # Gathered side by side, a lane's outputs take one tanh and one store.
    place = tl.arange(0, SAMPLES)[None, :]
    y = tl.zeros([LANES // WIDTH, SAMPLES], tl.float32)
    for index in tl.static_range(SAMPLES):
        total = tl.sum(tl.where(columns < CHANNELS, sums[index], 0.0), 1, keep_dims=True)
        y = tl.where(place == index, total, y)
    t = first + place * dilation
    tl.store(out + _row() * time + t, 2 * tl.sigmoid(2 * (y + tl.load(bias))) - 1, t < time)  # tanh


def emit(x: Tensor, memory: Memory, cursor: Cursor, filter: Filter) -> Tensor:
    rows, time, channels = x.shape
    out = x.new_empty(rows, time, dtype=torch.float32)
    taps, width = len(filter.weight), triton.next_power_of_2(channels)
    dilation = memory.kept.shape[2] // (taps - 1)
    lanes = triton.cdiv(time, TILE_SAMPLES * dilation) * dilation * width
    sizes = taps, TILE_SAMPLES, channels, width
    _launch(_emit, lanes, max(TILE_LANES, width), x, memory, cursor, *filter, out, *sizes)
    return out


def _plain_tile() -> int:
    """A kernel with no filter holds so little in registers that it can take more lanes."""
    return 2 * TILE_LANES


def _launch(
    kernel: Any, lanes: int, tile: int, x: Tensor, memory: Memory, cursor: Cursor, *args: Any
) -> None:
    rows, time, channels = x.shape
    length = memory.kept.shape[2]
    # The memory may need more lanes than the stretch does, and all of it must be written.
    programs = triton.cdiv(max(lanes, length * channels), tile)
    sizes = time, length, *memory.tap, channels
    kernel[programs, rows](x, memory.kept, tuple(cursor), *sizes, *args, tile, num_warps=WARPS)
