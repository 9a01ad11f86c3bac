"""SNAC's decoder, restated channels-last, so that it can be fed a stretch at a time.

In that order every convolution but the depthwise ones is a plain matrix product, and all that lies
between two products is one of `Ops`.
"""

from collections.abc import Callable

import numpy as np
import torch
from snac import SNAC
from snac.layers import DecoderBlock, NoiseBlock, ResidualUnit
from torch import Tensor, nn
from torch.nn.functional import linear

from tts_engine.nn.snac.ops import Cursor, Filter, Memory, Ops, Tap

# A frame has four latent steps. For each step, the frame position that holds each codebook's code.
_FRAME_POSITIONS = ((0, 1, 2), (0, 1, 3), (0, 4, 5), (0, 4, 6))
# Noise is read from one long table, at a place given by the seed and the sample's position. So
# chunking and batching cannot change it, and a graph needs no random state. It repeats after 43 s.
NOISE_SAMPLES = 1 << 20

# Takes a signal, the cursor, and each row's offset into the noise.
_Layer = Callable[[Tensor, Cursor, Tensor], Tensor]


def noise_start(tap: Tap) -> int:
    """Where an utterance's noise begins for a layer. They differ in rate, so each has its own."""
    return NOISE_SAMPLES + tap.rate * 389 - tap.delay


class Network:
    """Builds its layers in order, tracking the delay as it grows."""

    def __init__(
        self, model: SNAC, slots: int, ops: Ops, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._slots, self._ops, self._device, self._dtype = slots, ops, device, dtype
        table = np.random.default_rng(0).standard_normal(NOISE_SAMPLES, np.float32)
        self.noise = torch.from_numpy(table).to(device)

        # Each code's share of the latent, ready to be looked up: [codebook, code, channels].
        shares = [q.out_proj(q.codebook.weight.T[None])[0].T for q in model.quantizer.quantizers]
        self._latents = self._own(torch.stack(shares), dtype)
        self._codebooks = torch.arange(len(shares), device=device)
        self._frame_positions = torch.tensor(_FRAME_POSITIONS, device=device)

        self._tap = Tap(len(_FRAME_POSITIONS), 0)
        self._layers: list[_Layer] = []
        *body, snake, conv, _tanh = model.decoder.model
        for module in body:
            self._add(module)
        memory, filter = self._filter(conv, snake)
        self._layers.append(lambda x, cursor, _: ops.emit(x, memory, cursor, filter))
        self.delay = self._tap.delay

    def __call__(self, codes: Tensor, cursor: Cursor, noise_offsets: Tensor) -> Tensor:
        """From codes [rows, frames, frame positions] to audio [rows, time], which runs `delay`
        behind."""
        x = (
            self._latents[self._codebooks, codes[:, :, self._frame_positions]]
            .sum(dim=3)
            .flatten(1, 2)
        )
        for layer in self._layers:
            x = layer(x, cursor, noise_offsets)
        return x

    def _add(self, module: nn.Module) -> None:
        if isinstance(module, DecoderBlock):
            snake, conv, *rest = module.block
            self._layers.append(self._upsample(snake, conv))
            for child in rest:
                self._add(child)
        elif isinstance(module, ResidualUnit):
            self._layers.append(self._residual(*module.block))
        elif isinstance(module, NoiseBlock):
            self._layers.append(self._noisy(module.linear))
        elif isinstance(module, nn.Conv1d):
            self._layers.append(self._convolve(module))
        else:
            raise TypeError(f"{type(module).__name__} cannot be streamed")

    def _convolve(self, conv: nn.Conv1d) -> _Layer:
        if conv.kernel_size[0] == 1:
            weight, bias = self._matrix(conv), self._own(conv.bias, self._dtype)
            return lambda x, *_: linear(x, weight, bias)
        memory, filter = self._filter(conv, None)
        return lambda x, cursor, _: self._ops.convolve(x, memory, cursor, filter)

    def _upsample(self, snake: nn.Module, conv: nn.ConvTranspose1d) -> _Layer:
        # The kernel is two strides long, so a stride of output is a product of two inputs.
        stride, curve = conv.stride[0], self._snake(snake)
        newer, older = conv.weight.chunk(2, dim=2)  # [in, out, stride]
        weight = self._own(torch.cat([older, newer]).permute(2, 1, 0).flatten(0, 1), self._dtype)
        bias = self._own(conv.bias, self._dtype).repeat(stride)
        memory = self._memory(1, conv.in_channels)
        self._tap = Tap(self._tap.rate * stride, self._tap.delay * stride + int(conv.padding[0]))

        def layer(x: Tensor, cursor: Cursor, _: Tensor) -> Tensor:
            strides = linear(self._ops.pair(x, memory, cursor, curve), weight, bias)
            return strides.view(len(x), x.shape[1] * stride, -1)

        return layer

    def _noisy(self, conv: nn.Conv1d) -> _Layer:
        weight, tap = self._matrix(conv), self._tap

        def layer(x: Tensor, cursor: Cursor, offsets: Tensor) -> Tensor:
            starts = offsets.add(cursor.frames, alpha=tap.rate) + noise_start(tap)
            return self._ops.add_noise(x, linear(x, weight), self.noise, starts)

        return layer

    def _residual(
        self, first: nn.Module, wide: nn.Conv1d, second: nn.Module, point: nn.Conv1d
    ) -> _Layer:
        memory, filter = self._filter(wide, first)
        curve, weight, bias = self._snake(second), self._matrix(point), self._own(point.bias)

        def layer(x: Tensor, cursor: Cursor, _: Tensor) -> Tensor:
            hidden, skip = self._ops.branch(x, memory, cursor, filter, curve, bias)
            skip.view(-1, len(weight)).addmm_(hidden.flatten(0, 1), weight.T)
            return skip

        return layer

    def _filter(self, conv: nn.Conv1d, snake: nn.Module | None) -> tuple[Memory, Filter]:
        reach = conv.dilation[0] * (conv.kernel_size[0] - 1)
        memory = self._memory(reach, conv.in_channels)
        self._tap = Tap(self._tap.rate, self._tap.delay + reach // 2)
        curve = None if snake is None else self._snake(snake)
        return memory, Filter(curve, self._own(conv.weight.permute(2, 1, 0)), self._own(conv.bias))

    def _memory(self, length: int, channels: int) -> Memory:
        shape = (self._slots, 2, length, channels)
        return Memory(torch.zeros(shape, device=self._device, dtype=self._dtype), self._tap)

    def _snake(self, snake: nn.Module) -> Tensor:
        alpha = snake.get_parameter("alpha").flatten()
        return self._own(torch.stack([alpha, (alpha + 1e-9).reciprocal()]))

    def _matrix(self, conv: nn.Conv1d) -> Tensor:
        return self._own(conv.weight[:, :, 0], self._dtype)

    def _own(self, tensor: Tensor | None, dtype: torch.dtype = torch.float32) -> Tensor:
        """A weight on the device, its norm applied once and for all."""
        assert tensor is not None
        return tensor.detach().to(self._device, dtype).contiguous()
