"""SNAC's decoder layers, restated so that they can be fed a stretch at a time.

A convolution that looks ahead cannot finish a sample until later input has come, so each layer's
output runs some samples behind its input. A `Tap` says how far. Each layer keeps, per seat, the end
of the input that it last saw. What lies outside the utterance is zeroed on the way in, which is
the padding that a whole decode has, and which also hides whatever the seat's last user left.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from snac.layers import DecoderBlock, NoiseBlock, ResidualUnit, Snake1d
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Cursor:
    """Where each row of a batch stands in its utterance."""

    seats: Tensor  # [rows]
    frame: Tensor  # [rows, 1]: the first frame of this stretch
    end_frame: Tensor  # [rows, 1]: the utterance's length, or any more than has come so far
    noise_offset: Tensor  # [rows, 1]


@dataclass(frozen=True)
class Tap:
    """The signal between two layers: its samples per frame, and how many it runs behind."""

    rate: int
    delay: int

    def positions(self, cursor: Cursor, start: int, stop: int) -> Tensor:
        """Where samples `start` to `stop` of this stretch lie in the utterance: [rows, time]."""
        steps = torch.arange(start - self.delay, stop - self.delay, device=cursor.frame.device)
        return cursor.frame * self.rate + steps


Layer = Callable[[Tensor, Cursor], Tensor]  # [rows, channels, time] in and out
# Gaussian noise [rows, time] as a function of the tap, the cursor and the sample positions.
Noise = Callable[[Tap, Cursor, Tensor], Tensor]


class _Memory:
    """Puts the last `length` samples of a signal in front of its next stretch."""

    def __init__(self, seats: int, channels: int, length: int, tap: Tap, like: Tensor) -> None:
        self._kept = like.new_zeros(seats, channels, length)
        self._length = length
        self._tap = tap

    def __call__(self, x: Tensor, cursor: Cursor) -> Tensor:
        joined = torch.cat([self._kept[cursor.seats], x], dim=2)
        self._kept[cursor.seats] = joined[:, :, -self._length :]
        at = self._tap.positions(cursor, -self._length, x.shape[2])
        outside = (at < 0) | (at >= cursor.end_frame * self._tap.rate)
        return joined.masked_fill_(outside[:, None], 0)


class Builder:
    """Turns `snac`'s modules into streaming layers, in order, tracking the delay as it grows."""

    def __init__(self, seats: int, rate: int, noise: Noise) -> None:
        self._seats = seats
        self._noise = noise
        self.tap = Tap(rate, 0)

    def build(self, module: nn.Module) -> Layer:
        if isinstance(module, nn.Sequential):
            return _chain([self.build(child) for child in module])
        if isinstance(module, DecoderBlock):
            return self.build(module.block)
        if isinstance(module, ResidualUnit):
            return self._residual(module)
        if isinstance(module, NoiseBlock):
            return self._noisy(module)
        if isinstance(module, Snake1d):
            return _snake(module.alpha.detach())
        if isinstance(module, nn.ConvTranspose1d):
            return self._upsample(module)
        if isinstance(module, nn.Conv1d):
            return self._convolve(module)
        if isinstance(module, nn.Tanh):
            return lambda x, _: x.tanh()
        raise TypeError(f"{type(module).__name__} cannot be streamed")

    def _convolve(self, conv: nn.Conv1d) -> Layer:
        weight, bias = _folded(conv)
        reach = conv.dilation[0] * (conv.kernel_size[0] - 1)
        if not reach:
            return lambda x, _: functional.conv1d(x, weight, bias)
        memory = _Memory(self._seats, conv.in_channels, reach, self.tap, weight)
        self.tap = Tap(self.tap.rate, self.tap.delay + reach // 2)
        dilation, groups = conv.dilation, conv.groups
        return lambda x, cursor: functional.conv1d(
            memory(x, cursor), weight, bias, dilation=dilation, groups=groups
        )

    def _upsample(self, conv: nn.ConvTranspose1d) -> Layer:
        # The kernel is two strides long, so each output needs one input and the one before it.
        weight, bias = _folded(conv)
        stride, trimmed = conv.stride[0], int(conv.padding[0])
        memory = _Memory(self._seats, conv.in_channels, 1, self.tap, weight)
        self.tap = Tap(self.tap.rate * stride, self.tap.delay * stride + trimmed)
        return lambda x, cursor: functional.conv_transpose1d(
            memory(x, cursor), weight, bias, stride, padding=stride
        )

    def _residual(self, unit: ResidualUnit) -> Layer:
        before = self.tap
        branch = self.build(unit.block)
        alpha = unit.block[0].alpha.detach()
        # The skip connection is held back as far as the branch is.
        skip = _Memory(self._seats, alpha.shape[1], self.tap.delay - before.delay, before, alpha)
        return lambda x, cursor: skip(x, cursor)[:, :, : x.shape[2]] + branch(x, cursor)

    def _noisy(self, block: NoiseBlock) -> Layer:
        gain, tap, noise = self.build(block.linear), self.tap, self._noise

        def layer(x: Tensor, cursor: Cursor) -> Tensor:
            drawn = noise(tap, cursor, tap.positions(cursor, 0, x.shape[2]))
            return torch.addcmul(x, drawn[:, None], gain(x, cursor))

        return layer


def _folded(conv: nn.Conv1d | nn.ConvTranspose1d) -> tuple[Tensor, Tensor | None]:
    """The weight with its norm applied once and for all, and the bias."""
    return conv.weight.detach(), None if conv.bias is None else conv.bias.detach()


def _snake(alpha: Tensor) -> Layer:
    inverse = (alpha + 1e-9).reciprocal()
    return lambda x, _: torch.addcmul(x, inverse, (alpha * x).sin_().square_())


def _chain(layers: list[Layer]) -> Layer:
    def chained(x: Tensor, cursor: Cursor) -> Tensor:
        for layer in layers:
            x = layer(x, cursor)
        return x

    return chained
