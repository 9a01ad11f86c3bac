"""One frame for a batch of sequences, wholly on the device: seven times forward, score, sample."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn.functional import linear

from tts_engine.nn.graphs import BatchedStep, Capture, Download, columns, upload
from tts_engine.nn.llm.cache import PAGE_TOKENS
from tts_engine.nn.llm.model import Llama
from tts_engine.runners.interface import FrameLayout

# The most prompt tokens that one step reads. They share the frame's first pass over the weights,
# and a few hundred add little to it. Any more wait for the next step.
PROMPT_TOKENS = 512
# cuBLAS's fast kernels want a multiple of this many candidates.
_ALIGNMENT = 16
# Stands for a token that the model has made. The device keeps those, so the host can launch the
# next frame before it has seen the last.
GENERATED = -1


class Reads(NamedTuple):
    """Tokens to put in the cache. Each field has an entry for each."""

    tokens: ArrayLike
    slots: ArrayLike
    positions: ArrayLike
    pages: ArrayLike


class Writes(NamedTuple):
    """Frames to make. Each follows the token that has the same place in the `Reads`."""

    slots: ArrayLike
    positions: ArrayLike
    last_pages: ArrayLike
    is_first: ArrayLike
    may_stop: ArrayLike
    settings: ArrayLike  # [frames, 4], as `Ops.sample` takes them
    draws: ArrayLike  # [frames, frame positions]


class FrameStep:
    """Two graphs, launched back to back: a pass over all that is read, and the rest of the frame.

    The rows say all that changes from step to step, so a step that fails can be run again.
    """

    def __init__(
        self, model: Llama, layout: FrameLayout, batch_size: int, capture: Capture | None
    ) -> None:
        self._model = model
        self._layout = layout
        cache, head = model.cache, model.weights.head

        # A frame position scores its own codes alone. The first has one more candidate, the stop
        # id, whose code is the codebook's size.
        candidates = [list(layout.ids_at(frame_pos)) for frame_pos in range(layout.frame_size)]
        candidates[0] += [layout.stop_id] * _ALIGNMENT
        self._ids = [torch.tensor(ids, device=head.device) for ids in candidates]
        self._heads = [head[ids] for ids in self._ids]
        self._codes = torch.arange(len(candidates[0]), device=head.device)
        self._seen = torch.zeros(
            layout.frame_size,
            cache.slots + 1,
            len(self._codes),
            dtype=torch.bool,
            device=head.device,
        )
        self._generated = torch.zeros(
            cache.slots + 1, cache.context, dtype=torch.int32, device=head.device
        )
        self._frame_positions = torch.arange(layout.frame_size, device=head.device)
        self._hidden = head.new_zeros(batch_size + PROMPT_TOKENS, head.shape[1])

        slot, page = cache.idle_slot, cache.idle_page
        idle_read = np.hstack(Reads(0, slot, 0, page))
        idle_write = np.hstack(Writes(slot, 0, page, 1, 0, np.ones(4), np.zeros(layout.frame_size)))
        self._reading = BatchedStep(self._read, idle_read, len(self._hidden), head.device, capture)
        self._writing = BatchedStep(self._write, idle_write, batch_size, head.device, capture)

    def launch(self, reads: Reads, writes: Writes) -> Download:
        """Gives the codes, [frames, frame positions]. On a GPU it returns before they have been
        made."""
        self._reading(np.column_stack(reads))
        rows = np.column_stack(writes)  # in float64, which holds the whole numbers exactly
        return Download(self._writing(rows) if len(rows) else self._frame_positions[None][:0])

    def map_pages(self, slot: int, pages: NDArray[np.int64]) -> None:
        """Give a slot its first pages, which another slot has filled."""
        upload(pages, self._model.cache.table[slot, : len(pages)])

    def _read(self, rows: Tensor) -> Tensor:
        tokens, slots, positions, pages = columns(rows)
        tokens = torch.where(tokens == GENERATED, self._generated[slots, positions], tokens)
        self._model.cache.table[slots, positions // PAGE_TOKENS] = pages
        return self._hidden[: len(rows)].copy_(self._model(tokens, slots, positions))

    def _write(self, rows: Tensor) -> Tensor:
        model, layout = self._model, self._layout
        whole, settings, draws = rows.split([5, 4, layout.frame_size], dim=1)
        slots, positions, last_pages, is_first, may_stop = columns(whole)
        settings, draws = settings.float().contiguous(), columns(draws, torch.float32)
        model.cache.table[slots, (positions + layout.frame_size - 1) // PAGE_TOKENS] = last_pages
        seen = self._seen.index_select(1, slots).masked_fill_(is_first.bool()[:, None], False)

        barred = self._codes >= layout.codebook_size + may_stop[:, None]
        logits = linear(self._hidden[: len(rows)], self._heads[0]).masked_fill_(barred, -torch.inf)
        codes = [model.ops.sample(logits, seen[0], settings, draws[0])]
        for frame_pos in range(1, layout.frame_size):
            hidden = model(self._ids[frame_pos - 1][codes[-1]], slots, positions + frame_pos)
            logits = linear(hidden, self._heads[frame_pos])
            codes.append(model.ops.sample(logits, seen[frame_pos], settings, draws[frame_pos]))
        frame = torch.stack(codes, dim=1)
        ids = frame + (layout.first_id + layout.codebook_size * self._frame_positions)
        ids[:, 0] = self._ids[0][codes[0]]
        self._generated[slots[:, None], positions[:, None] + 1 + self._frame_positions] = ids.int()
        self._seen[:, slots] = seen.scatter_(2, frame.T[:, :, None], True)
        return frame
