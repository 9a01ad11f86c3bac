"""The paged KV cache: its tensors, and the book of who holds which page."""

import math

import numpy as np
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
        self.pages = self.idle_page = pages
        self.context = min(context, pages * PAGE_TOKENS)
        # A layer's is [keys or values, page, KV head, token, head_dim]. Nothing past a
        # sequence's end is ever read, so it needs no clearing.
        shape = (2, pages + 1, config.kv_heads, PAGE_TOKENS, config.head_dim)
        self.layers = [torch.empty(shape, device=device, dtype=dtype) for _ in range(config.layers)]
        self.table = torch.full((seats + 1, pages_for(self.context)), pages, device=device)


class PageBook:
    """Admits a sequence by its likely length, and hands it pages as it grows.

    A sequence is on average half-way to its end, so one that outgrows its claim nearly always
    finds pages that others have yet to use. If not, it takes those of the youngest, which must
    wait and have its tokens read again.
    """

    def __init__(self, seats: int, pages: int, context: int) -> None:
        # For each seat: its pages, how many those are, and how many tokens are in them.
        self.table = np.zeros((seats, pages_for(context)), np.int64)
        self.held = np.zeros(seats, np.int64)
        self.filled = np.zeros(seats, np.int64)
        self.unclaimed = pages
        self._free_pages = list(reversed(range(pages)))
        self._free_seats = list(reversed(range(seats)))
        # The pages that each seat is likely to need, or has come to. The oldest is first.
        self._claims: dict[int, int] = {}

    def open(self, likely_tokens: int) -> int | None:
        """A seat, unless there is no room."""
        claim = pages_for(likely_tokens)
        if not self._free_seats or claim > self.unclaimed:
            return None
        seat = self._free_seats.pop()
        self._claims[seat] = claim
        self.unclaimed -= claim
        return seat

    def grow(self, seat: int, tokens: int) -> None:
        """Give it the pages for this many tokens, if they can be had."""
        needed, held = pages_for(tokens), int(self.held[seat])
        overrun = max(0, needed - self._claims[seat])
        self._claims[seat] += overrun
        self.unclaimed -= overrun
        missing = needed - held
        # One that holds nothing evicts nobody, or a single eviction would run down the line.
        for younger in reversed(self._claims) if held else ():
            if younger == seat or missing <= len(self._free_pages):
                break
            self._empty(younger)
        if 0 < missing <= len(self._free_pages):
            self.table[seat, held:needed] = [self._free_pages.pop() for _ in range(missing)]
            self.held[seat] = needed

    def close(self, seat: int) -> None:
        self._empty(seat)
        self.unclaimed += self._claims.pop(seat)
        self._free_seats.append(seat)

    def _empty(self, seat: int) -> None:
        self._free_pages += self.table[seat, : self.held[seat]].tolist()
        self.held[seat] = self.filled[seat] = 0
