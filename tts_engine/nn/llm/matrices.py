"""A layer's matrices, in each precision that they can be run in."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import linear

from tts_engine.nn.llm.ops import Ops
from tts_engine.nn.llm.scaled import FP8, MIN_PEAK, Scaled

# With fast accumulation, cuBLAS leaves an FP8 product's whole sum in the tensor cores' accumulator,
# which on Hopper has fewer bits than float32 but far more than e4m3's three. It is on because FP8
# is chosen for speed, and it is torchao's default for inference too. A graph keeps the setting that
# it was captured with.
FP8_FAST_ACCUMULATION = True

_INT8_MAX = 127


@dataclass(frozen=True)
class Matrix:
    weight: Tensor  # [out, in]

    def __call__(self, x: Scaled, ops: Ops) -> Scaled:
        return Scaled(linear(x.values, self.weight), x.scales)


@dataclass(frozen=True)
class Int8Matrix(Matrix):
    """Only the weights are rounded, and each output channel has a scale of its own."""

    scales: Tensor  # [out], in float32

    @classmethod
    def of(cls, matrix: Matrix) -> "Int8Matrix":
        weight = matrix.weight.float()
        scales = weight.abs().amax(dim=1).clamp(min=MIN_PEAK) / _INT8_MAX
        return cls((weight / scales[:, None]).round_().to(torch.int8), scales)

    def __call__(self, x: Scaled, ops: Ops) -> Scaled:
        return Scaled(ops.int8_linear(x.values, self.weight, self.scales), x.scales)


@dataclass(frozen=True)
class Fp8Matrix(Matrix):
    """The matrix has one scale, and its input is in FP8 too.

    cuBLAS is a quarter faster with one scale a side than with one a row. The scale of an input's
    row therefore goes around the product, and is applied by the kernel that reads the result.
    """

    input_scale: Tensor
    scale: Tensor
    result_dtype: torch.dtype

    @classmethod
    def of(cls, matrix: Matrix, input_scale: float = 1.0) -> "Fp8Matrix":
        weight = matrix.weight
        values, scale = Scaled.of(weight.float().view(1, -1), FP8)
        assert scale is not None
        return cls(values.view_as(weight), scale.new_tensor(input_scale), scale[0], weight.dtype)

    def __call__(self, x: Scaled, ops: Ops) -> Scaled:
        product = torch._scaled_mm(
            x.values,
            self.weight.T,
            self.input_scale,
            self.scale,
            out_dtype=self.result_dtype,
            use_fast_accum=FP8_FAST_ACCUMULATION,
        )
        return Scaled(product, x.scales)
