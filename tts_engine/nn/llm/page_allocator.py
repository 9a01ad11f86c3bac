"""Which sequence holds which pages of the KV cache. It has no tensors."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tts_engine.nn.llm.cache import PAGE_TOKENS, pages_for

Integers = NDArray[np.int64]


@dataclass(eq=False)
class _Prefix:
    """The pages of a prompt's start, which every sequence that has that start shares."""

    pages: list[int]
    filled: int = 0
    holders: int = 0


class PageAllocator:
    """Admits a sequence by its likely length, and hands it pages as it grows.

    A sequence is on average half-way to its end, so one that outgrows its claim nearly always
    finds pages that others have yet to use. If not, it takes those of the youngest, which must
    wait and have its tokens read again.

    A prefix stays cached after its last sequence has ended, until its pages are needed.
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

        # A prefix's key is its tokens. Its pages are claimed once, however many seats have it.
        self._keys: dict[int, bytes] = {}
        self._seats_by_key: Counter[bytes] = Counter()
        self._prefix_pages = np.zeros(seats, np.int64)
        # The least recently used is first.
        self._prefixes: dict[bytes, _Prefix] = {}

    def open(self, likely_tokens: int, prefix: Sequence[int] = ()) -> int | None:
        """A seat, unless there is no room. The whole pages of `prefix` are shared."""
        shared = len(prefix) // PAGE_TOKENS
        key = np.array(prefix[: shared * PAGE_TOKENS], np.int32).tobytes()
        claim = pages_for(likely_tokens)
        newly_claimed = claim - shared if self._seats_by_key[key] else claim
        if not self._free_seats or newly_claimed > self.unclaimed:
            return None
        seat = self._free_seats.pop()
        self._claims[seat], self._prefix_pages[seat] = claim, shared
        self.unclaimed -= newly_claimed
        if shared:
            self._keys[seat] = key
            self._seats_by_key[key] += 1
        return seat

    def grow(self, seat: int, tokens: int) -> None:
        """Give it the pages for this many tokens, if they can be had."""
        needed, held, key = pages_for(tokens), int(self.held[seat]), self._keys.get(seat)
        overrun = max(0, needed - self._claims[seat])
        self._claims[seat] += overrun
        self.unclaimed -= overrun
        cached = self._prefixes[key].pages if not held and key in self._prefixes else []
        missing = needed - held - len(cached)
        self._drop_idle_prefixes(missing, but=key)
        # One that holds nothing evicts nobody, or a single eviction would run down the line.
        for younger in reversed(self._claims) if held else ():
            if younger == seat or missing <= len(self._free_pages):
                break
            self._empty(younger)
            self._drop_idle_prefixes(missing, but=key)
        if needed <= held or missing > len(self._free_pages):
            return
        pages = cached + [self._free_pages.pop() for _ in range(missing)]
        self.table[seat, held:needed], self.held[seat] = pages, needed
        if key and not held:
            prefix = self._prefixes.pop(key, None) or _Prefix(pages[: self._prefix_pages[seat]])
            prefix.holders += 1
            self._prefixes[key] = prefix

    def cached_prefixes(self, seats: Integers) -> Iterator[tuple[int, Integers]]:
        """Each seat that can skip tokens which another has read, and the pages that hold them."""
        for seat in self._inside_prefix(seats):
            prefix = self._prefixes[self._keys[seat]]
            if prefix.filled > self.filled[seat]:
                yield seat, self.table[seat, : len(prefix.pages)]
                self.filled[seat] = prefix.filled

    def fill(self, seats: Integers, tokens: Integers) -> None:
        """So many more tokens of each seat are now in the cache."""
        readers = self._inside_prefix(seats)
        self.filled[seats] += tokens
        for seat in readers:
            prefix = self._prefixes[self._keys[seat]]
            read = min(int(self.filled[seat]), len(prefix.pages) * PAGE_TOKENS)
            prefix.filled = max(prefix.filled, read)

    def close(self, seat: int) -> None:
        self._empty(seat)
        self.unclaimed += self._claims.pop(seat)
        self._free_seats.append(seat)
        if key := self._keys.pop(seat, None):
            self._seats_by_key[key] -= 1
            if self._seats_by_key[key]:
                self.unclaimed -= int(self._prefix_pages[seat])
            else:
                del self._seats_by_key[key]

    def _inside_prefix(self, seats: Integers) -> list[int]:
        return list(seats[self.filled[seats] < self._prefix_pages[seats] * PAGE_TOKENS].tolist())

    def _empty(self, seat: int) -> None:
        if self.held[seat] and seat in self._keys:
            self._prefixes[self._keys[seat]].holders -= 1
        self._free_pages += self.table[seat, self._prefix_pages[seat] : self.held[seat]].tolist()
        self.held[seat] = self.filled[seat] = 0

    def _drop_idle_prefixes(self, wanted_pages: int, *, but: bytes | None) -> None:
        if wanted_pages <= len(self._free_pages):
            return
        for key, prefix in list(self._prefixes.items()):
            if wanted_pages > len(self._free_pages) and key != but and not prefix.holders:
                self._free_pages += self._prefixes.pop(key).pages
