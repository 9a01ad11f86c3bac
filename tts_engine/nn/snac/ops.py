"""The work between SNAC's matrix products, in plain torch. `kernels` must agree with this.

A signal is [rows, time, channels], and is fed a stretch at a time. A convolution that looks ahead
cannot finish a sample until later input has come, so each layer's output runs some samples behind
its input. Each layer keeps, per slot, the end of the input that it last saw. What lies outside the
utterance reads as zero, which is the padding that a whole decode has, and which also hides
whatever the slot's last user left.
"""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional


class Cursor(NamedTuple):
    """Where each row of a batch stands in its utterance. Each is [rows]."""

    slots: Tensor
    # The side of each `Memory` to read. The other is written.
    sides: Tensor
    # The first frame of this stretch, and how many the utterance has so far.
    frames: Tensor
    ends: Tensor


class Tap(NamedTuple):
    """The signal between two layers: its samples per frame, and how many it runs behind."""

    rate: int
    delay: int


class Memory(NamedTuple):
    """The end of a layer's last input.

    With two sides, no program of a kernel overwrites what another has yet to read, and a step that
    fails half-way can be run again.
    """

    kept: Tensor  # [slot, side, time, channels]
    tap: Tap


class Filter(NamedTuple):
    """A convolution that spans its whole memory, after a Snake if it has one. All in float32."""

    snake: Tensor | None  # [2, channels]: alpha and its reciprocal
    weight: Tensor  # [taps, inputs of a group, outputs]
    bias: Tensor


class Ops(Protocol):
    def convolve(self, x: Tensor, memory: Memory, cursor: Cursor, filter: Filter) -> Tensor: ...

    def branch(
        self, x: Tensor, memory: Memory, cursor: Cursor, filter: Filter, snake: Tensor, bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A residual unit but for its matrix product: that product's input, and what it adds to.

        Those are `convolve` and then `snake`; and `x`, held back as far, plus `bias`.
        """

    def pair(self, x: Tensor, memory: Memory, cursor: Cursor, snake: Tensor) -> Tensor:
        """Each sample after `snake`, behind the one before it: [rows, time, 2 * channels]."""

    def add_noise(self, x: Tensor, gain: Tensor, noise: Tensor, starts: Tensor) -> Tensor:
        """`x + gain * noise`, where each row reads on from its start, and round the table's end."""

    def emit(self, x: Tensor, memory: Memory, cursor: Cursor, filter: Filter) -> Tensor:
        """`convolve` to one channel, and tanh: [rows, time], in float32."""


def convolve(x: Tensor, memory: Memory, cursor: Cursor, filter: Filter) -> Tensor:
    return _filter(_recall(x, memory, cursor), x.shape[1], filter).to(x.dtype)


def branch(
    x: Tensor, memory: Memory, cursor: Cursor, filter: Filter, snake: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    joined, time = _recall(x, memory, cursor), x.shape[1]
    hidden = _snake(_filter(joined, time, filter), snake)
    skip = joined.narrow(1, (joined.shape[1] - time) // 2, time) + bias
    return hidden.to(x.dtype), skip.to(x.dtype)


def pair(x: Tensor, memory: Memory, cursor: Cursor, snake: Tensor) -> Tensor:
    joined = _snake(_recall(x, memory, cursor), snake)
    return torch.cat([joined[:, :-1], joined[:, 1:]], dim=2).to(x.dtype)


def add_noise(x: Tensor, gain: Tensor, noise: Tensor, starts: Tensor) -> Tensor:
    at = (starts[:, None] + torch.arange(x.shape[1], device=x.device)) % len(noise)
    return torch.addcmul(x.float(), gain.float(), noise[at][:, :, None]).to(x.dtype)


def emit(x: Tensor, memory: Memory, cursor: Cursor, filter: Filter) -> Tensor:
    return _filter(_recall(x, memory, cursor), x.shape[1], filter)[:, :, 0].tanh()


def _recall(x: Tensor, memory: Memory, cursor: Cursor) -> Tensor:
    """The memory and then `x`, in float32. The end of that becomes the memory's other side."""
    kept, (rate, delay) = memory
    length = kept.shape[2]
    steps = torch.arange(-length - delay, x.shape[1] - delay, device=x.device)
    at = cursor.frames[:, None] * rate + steps
    outside = (at < 0) | (at >= cursor.ends[:, None] * rate)
    joined = torch.cat([kept[cursor.slots, cursor.sides], x], dim=1)
    joined.masked_fill_(outside[:, :, None], 0)
    kept[cursor.slots, 1 - cursor.sides] = joined[:, -length:]
    return joined.float()


def _filter(joined: Tensor, time: int, filter: Filter) -> Tensor:
    if filter.snake is not None:
        joined = _snake(joined, filter.snake)
    taps, inputs, _ = filter.weight.shape
    # As an image one row high, the signal is already in torch's channels-last order.
    image = functional.conv2d(
        joined[:, None].permute(0, 3, 1, 2),
        filter.weight.permute(2, 1, 0)[:, :, None].contiguous(),
        filter.bias,
        dilation=(1, (joined.shape[1] - time) // (taps - 1)),
        groups=joined.shape[2] // inputs,
    )
    return image[:, :, 0].transpose(1, 2).contiguous()


def _snake(x: Tensor, snake: Tensor) -> Tensor:
    alpha, inverse = snake
    return torch.addcmul(x, inverse, (alpha * x).sin_().square_())
