"""Runs a batched step from CUDA graphs, captured at a few batch sizes."""

import gc
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Rows = NDArray[Any]
# Records what a function does, and returns a function that does it again on the same memory.
Capture = Callable[[Callable[[], Tensor]], Callable[[], Tensor]]


class CudaCapture:
    """Its graphs share their scratch memory, so a result lasts only until the next replay.

    They also share cuBLAS's workspace, which torch frees when any one of them is destroyed. So
    they must all be dropped together: capturing one size again would leave the others reading
    freed memory.
    """

    def __init__(self) -> None:
        gc.collect()  # an earlier model's graph, if collected during a capture, would spoil it
        self._pool = torch.cuda.graph_pool_handle()
        # There is only one, as cuBLAS keeps a workspace for each. A graph's kernels keep the
        # priority of the stream that they were captured on, wherever the graph is replayed.
        self._stream = torch.cuda.Stream(priority=torch.cuda.current_stream().priority)

    def __call__(self, run: Callable[[], Tensor]) -> Callable[[], Tensor]:
        # Compiling kernels and choosing algorithms cannot be captured, so they happen first.
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            run()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.stream(self._stream), torch.cuda.graph(graph, self._pool, self._stream):
                result = run()
        except RuntimeError:
            # torch leaves a spoilt capture open, and would then never give any memory back.
            with suppress(RuntimeError, AttributeError):
                torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), self._pool)
            raise
        graph.replay()  # the first launch is slow

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay


def batch_sizes(most: int) -> list[int]:
    """Sizes up to `most` that waste little on padding: doubling at first, then in steps."""
    sizes = []
    size = 1
    while size < most:
        sizes.append(size)
        size += min(size, max(16, size // 4 // 16 * 16), max(64, size // 512 * 32))
    return [*sizes, most]


def columns(rows: Tensor, dtype: torch.dtype = torch.int64) -> Tensor:
    """Each column contiguous, and aligned whatever the batch: Triton compiles for alignment."""
    count, width = rows.shape
    return rows.new_empty(width, count + -count % 4, dtype=dtype)[:, :count].copy_(rows.T)


def upload(values: Rows, target: Tensor) -> None:
    """Queue a copy to the device. From pageable memory, it could wait for the work before it."""
    source = torch.from_numpy(values)
    target.copy_(source.pin_memory() if target.is_cuda else source, non_blocking=True)


class Download:
    """A copy to the host, queued behind the work that makes the tensor."""

    def __init__(self, tensor: Tensor) -> None:
        self._copy = tensor.to("cpu", copy=True, non_blocking=True)
        self._done = None
        if tensor.is_cuda:
            self._done = torch.cuda.Event(blocking=True)  # so that waiting does not use a core
            self._done.record()

    def wait(self) -> Rows:
        """Does not wait for work that was queued after the copy."""
        if self._done is None:
            return self._copy.numpy()
        self._done.synchronize()
        return self._copy.numpy().copy()  # pinned memory is scarce, and the result may be kept


class BatchedStep:
    """Calls `step` on at most `most` rows of numbers, which are all that the host sends the device.

    With `capture`, the rows are padded with `idle_row` and a graph is replayed. So `step` must
    never read a value back to the host, and `idle_row` must touch only scratch state.
    """

    def __init__(
        self,
        step: Callable[[Tensor], Tensor],
        idle_row: Rows,
        most: int,
        device: torch.device,
        capture: Capture | None,
    ) -> None:
        self._step = step
        self._idle_row = idle_row
        self._sizes = batch_sizes(most)
        self._input = torch.from_numpy(np.tile(idle_row, (most, 1))).to(device)
        self._replays: dict[int, Callable[[], Tensor]] = {}
        if capture:
            # Largest first, so that the others fit into the memory that it leaves.
            for size in reversed(self._sizes):
                self._replays[size] = capture(partial(step, self._input[:size]))

    def __call__(self, rows: Rows) -> Tensor:
        """The step's results, a row each. They are on the device, which may not have them yet."""
        if not self._replays:
            return self._step(torch.from_numpy(rows).to(self._input.device))
        size = self._sizes[bisect_left(self._sizes, len(rows))]
        padded = np.tile(self._idle_row, (size, 1))
        padded[: len(rows)] = rows
        upload(padded, self._input[:size])
        return self._replays[size]()[: len(rows)]
