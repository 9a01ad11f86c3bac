"""`Ops.int8_linear` in Triton."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor


class Tile(NamedTuple):
    rows: int
    outputs: int
    inputs: int
    warps: int
    stages: int


TILES = (Tile(16, 32, 256, 2, 5), Tile(64, 64, 128, 4, 4), Tile(128, 128, 64, 8, 3))


@triton.jit(do_not_specialize=["rows"])
def _int8_linear(
    x: tl.tensor,
    weight: tl.tensor,
    scales: tl.tensor,
    out: tl.tensor,
    rows: int,
    outputs: int,
    inputs: int,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
) -> None:
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[None, :]
    output = tl.program_id(1) * OUTPUTS + tl.arange(0, OUTPUTS)[:, None]
    column = tl.arange(0, INPUTS)
    x_at = x + row * inputs + column[:, None]
    weight_at = weight + output * inputs + column[None, :]
    total = tl.zeros([OUTPUTS, ROWS], tl.float32)
    for start in range(0, inputs, INPUTS):
        inside = column < inputs - start
        part = tl.load(x_at + start, inside[:, None] & (row < rows), 0.0)
        block = tl.load(weight_at + start, inside[None, :] & (output < outputs), 0)
        total = tl.dot(block.to(part.dtype), part, total)
    total *= tl.load(scales + output, output < outputs, 0.0)
    tl.store(out + row * outputs + output, total, (row < rows) & (output < outputs))


def int8_linear(x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    rows, (outputs, inputs) = len(x), weight.shape
    tile = next((each for each in TILES if rows <= each.rows), TILES[-1])
    out = x.new_empty(rows, outputs)
    _int8_linear[triton.cdiv(rows, tile.rows), triton.cdiv(outputs, tile.outputs)](
        x,
        weight,
        scales,
        out,
        rows,
        outputs,
        inputs,
        *tile[:3],
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
    return out
