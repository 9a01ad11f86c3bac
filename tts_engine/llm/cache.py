"""The paged KV cache."""

import math

import torch

from tts_engine.llm.config import LlamaConfig

PAGE_TOKENS = 64


def pages_for(tokens: int) -> int:
    return math.ceil(tokens / PAGE_TOKENS)


def page_bytes(config: LlamaConfig, dtype: torch.dtype) -> int:
    return config.layers * 2 * config.kv_heads * PAGE_TOKENS * config.head_dim * dtype.itemsize


class KvCache:
    """Keys and values in pages, and for each seat the table of the pages that it holds.

    One more seat and one more page are scratch, for the rows that pad a batch.
    """

    def __init__(
        self,
        config: LlamaConfig,
        *,
        seats: int,
        pages: int,
        context: int,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.seats = self.idle_seat = seats
        self.context = min(context, pages * PAGE_TOKENS)
        # A layer's is [keys or values, page, KV head, token, head_dim]. Nothing past a
        # sequence's end is ever read, so it needs no clearing.
        shape = (2, pages + 1, config.kv_heads, PAGE_TOKENS, config.head_dim)
        self.layers = [torch.empty(shape, device=device, dtype=dtype) for _ in range(config.layers)]
        self.table = torch.full((seats + 1, pages_for(self.context)), pages, device=device)
        self._free_pages = list(reversed(range(pages)))
        self._free_seats = list(reversed(range(seats)))
        self._held: dict[int, list[int]] = {}

    @property
    def free_pages(self) -> int:
        return len(self._free_pages)

    def reserve(self, tokens: int) -> int | None:
        """A seat with room for a whole sequence, so that none can run out half-way."""
        count = pages_for(tokens)
        if not self._free_seats or count > len(self._free_pages):
            return None
        seat = self._free_seats.pop()
        pages = self._held[seat] = [self._free_pages.pop() for _ in range(count)]
        self.table[seat, :count] = torch.tensor(pages)
        return seat

    def release(self, seat: int) -> None:
        self._free_pages += reversed(self._held.pop(seat))
        self._free_seats.append(seat)
