"""Activations in FP8, or left as they are.

Each row has a scale of its own, so no stream's rounding depends on its neighbours.
"""

from typing import NamedTuple

import torch
from torch import Tensor

FP8 = torch.float8_e4m3fn
FP8_MAX = 448.0
# Stands in for the peak of a row of zeros, which would have no scale.
MIN_PEAK = 1e-20


class Scaled(NamedTuple):
    """Row `i` stands for `values[i] * scales[i]`."""

    values: Tensor
    scales: Tensor | None = None  # float32

    @classmethod
    def of(cls, exact: Tensor, dtype: torch.dtype) -> "Scaled":
        if dtype != FP8:
            return cls(exact.to(dtype))
        scales = exact.abs().amax(dim=1).clamp(min=MIN_PEAK) / FP8_MAX
        return cls(narrow(exact / scales[:, None], dtype), scales)

    def exact(self) -> Tensor:
        values = self.values.float()
        return values if self.scales is None else values * self.scales[:, None]


def narrow(x: Tensor, dtype: torch.dtype) -> Tensor:
    """FP8 has no infinity, and torch would make NaN of what is too large for it."""
    return (x.clamp(-FP8_MAX, FP8_MAX) if dtype == FP8 else x).to(dtype)
