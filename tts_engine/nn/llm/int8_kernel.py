"""`Ops.int8_linear` in Triton.

The weights stay in int8 as far as the registers, where they are widened for the tensor cores. That
is exact, and the scales are applied once, to the float32 sums.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor


class Tile(NamedTuple):
    """A program makes `rows` by `outputs` of the result, and reads `inputs` columns at a time."""

    rows: int
    outputs: int
    inputs: int
    # Whether each warp sums its own share of those columns, and not its own share of the result.
    split_k: bool
    warps: int
    stages: int


# The tile for a batch of up to so many rows; the last is for any larger batch too. Each is compiled
# once, whatever the matrix. A graph keeps the tiles that it was captured with.
#
# A few rows must keep every SM loading. The narrowest matrix has 3,072 outputs, which the first
# tile makes into 192 programs with 12 KB of weights in flight each. Splitting the sum gives each of
# them four warps' work, and unlike a split between programs it needs no atomics, so results repeat.
# With more rows, tiles widen so that the input is read from L2 less often. They stay wider than
# they are tall, or two warps would convert the same weights.
TILES = {
    8: Tile(16, 16, 256, split_k=True, warps=4, stages=4),
    32: Tile(16, 32, 256, split_k=True, warps=4, stages=4),
    128: Tile(32, 64, 128, split_k=False, warps=4, stages=4),
    256: Tile(64, 128, 64, split_k=False, warps=4, stages=4),
}


@triton.jit(do_not_specialize=["rows"])
def _int8_linear(
    x,
    weight,
    scales,
    out,
    rows,
    outputs,
    inputs,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    SPLITS: tl.constexpr,
    EVEN: tl.constexpr,
):
    # Rows vary fastest, so programs that read the same weights run together and share them in L2.
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    output = tl.program_id(1) * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    column = tl.arange(0, INPUTS // SPLITS)
    if SPLITS > 1:
        # Triton gives each matrix of a batched product to one warp.
        column = tl.arange(0, SPLITS)[:, None] * (INPUTS // SPLITS) + column[None, :]
        total = tl.zeros([SPLITS, ROWS, OUTPUTS], tl.float32)
    else:
        total = tl.zeros([ROWS, OUTPUTS], tl.float32)
    across, down = tl.expand_dims(column, -2), tl.expand_dims(column, -1)
    x_at, weight_at = x + row * inputs + across, weight + output * inputs + down
    for start in range(0, inputs, INPUTS):
        left = INPUTS if EVEN else inputs - start  # a constant lets the compiler drop the test
        part = tl.load(x_at + start, (row < rows) & (across < left), 0.0)
        block = tl.load(weight_at + start, (output < outputs) & (down < left), 0)
        total = tl.dot(part, block.to(part.dtype), total)
    if SPLITS > 1:
        total = tl.sum(total, 0)
    total *= tl.load(scales + output, output < outputs, 0.0)
    tl.store(out + row * outputs + output, total, (row < rows) & (output < outputs))


def int8_linear(x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    rows, (outputs, inputs) = len(x), weight.shape
    tile = TILES[min((most for most in TILES if rows <= most), default=max(TILES))]
    out = x.new_empty(rows, outputs)
    blocks = tile.rows, tile.outputs, tile.inputs, tile.warps if tile.split_k else 1
    launch = _int8_linear[triton.cdiv(rows, tile.rows), triton.cdiv(outputs, tile.outputs)]
    options = {"num_warps": tile.warps, "num_stages": tile.stages}
    launch(
        x, weight, scales, out, rows, outputs, inputs, *blocks, inputs % tile.inputs == 0, **options
    )
    return out
