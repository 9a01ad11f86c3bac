"""Activations and matrices in FP8, or left as they are.

A matrix has one scale, and each row of activations its own, so no stream's rounding depends on its
neighbours. cuBLAS is a quarter faster with one scale a side than with one a row. A row's scale
therefore goes around the product, and is applied by the kernel that reads the result.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

FP8 = torch.float8_e4m3fn
FP8_MAX = 448.0
# Stands in for the peak of a row of zeros, which would have no scale.
LEAST_PEAK = 1e-20


class Scaled(NamedTuple):
    """Row `i` stands for `values[i] * scales[i]`."""

    values: Tensor
    scales: Tensor | None = None  # float32

    @classmethod
    def of(cls, exact: Tensor, dtype: torch.dtype) -> "Scaled":
        if dtype != FP8:
            return cls(exact.to(dtype))
        scales = exact.abs().amax(dim=1).clamp(min=LEAST_PEAK) / FP8_MAX
        return cls(narrow(exact / scales[:, None], dtype), scales)

    def exact(self) -> Tensor:
        values = self.values.float()
        return values if self.scales is None else values * self.scales[:, None]


@dataclass(frozen=True)
class Matrix:
    weight: Tensor  # [out, in]

    def __call__(self, x: Scaled) -> Scaled:
        return Scaled(linear(x.values, self.weight), x.scales)


@dataclass(frozen=True)
class Fp8Matrix(Matrix):
    input_scale: Tensor
    scale: Tensor
    result_dtype: torch.dtype

    @classmethod
    def of(cls, matrix: Matrix, input_scale: float = 1.0) -> "Fp8Matrix":
        weight = matrix.weight
        values, scale = Scaled.of(weight.float().view(1, -1), FP8)
        assert scale is not None
        return cls(values.view_as(weight), scale.new_tensor(input_scale), scale[0], weight.dtype)

    def __call__(self, x: Scaled) -> Scaled:
        product = torch._scaled_mm(
            x.values, self.weight.T, self.input_scale, self.scale, out_dtype=self.result_dtype
        )
        return Scaled(product, x.scales)


def narrow(x: Tensor, dtype: torch.dtype) -> Tensor:
    """FP8 has no infinity, and torch would make NaN of what is too large for it."""
    return (x.clamp(-FP8_MAX, FP8_MAX) if dtype == FP8 else x).to(dtype)
