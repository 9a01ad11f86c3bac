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

    def __init__(self, slots: int, pages: int, context: int) -> None:
        # For each slot: its pages, how many those are, and how many tokens are in them.
        self.table = np.zeros((slots, pages_for(context)), np.int64)
        self.held = np.zeros(slots, np.int64)
        self.filled = np.zeros(slots, np.int64)
        self.unclaimed = pages
        self._free_pages = list(reversed(range(pages)))
        self._free_slots = list(reversed(range(slots)))
        # The pages that each slot is likely to need, or has come to. The oldest is first.
        self._claims: dict[int, int] = {}

        # A prefix's key is its tokens. Its pages are claimed once, however many slots have it.
        self._keys: dict[int, bytes] = {}
        self._slots_by_key: Counter[bytes] = Counter()
        self._prefix_pages = np.zeros(slots, np.int64)
        # The least recently used is first.
        self._prefixes: dict[bytes, _Prefix] = {}

    def open(self, likely_tokens: int, prefix: Sequence[int] = ()) -> int | None:
        """A slot, unless there is no room. The whole pages of `prefix` are shared."""
        shared = len(prefix) // PAGE_TOKENS
        key = np.array(prefix[: shared * PAGE_TOKENS], np.int32).tobytes()
        claim = pages_for(likely_tokens)
        newly_claimed = claim - shared if self._slots_by_key[key] else claim
        if not self._free_slots or newly_claimed > self.unclaimed:
            return None
        slot = self._free_slots.pop()
        self._claims[slot], self._prefix_pages[slot] = claim, shared
        self.unclaimed -= newly_claimed
        if shared:
            self._keys[slot] = key
            self._slots_by_key[key] += 1
        return slot

    def grow(self, slot: int, tokens: int) -> None:
        """Give it the pages for this many tokens, if they can be had."""
        needed, held, key = pages_for(tokens), int(self.held[slot]), self._keys.get(slot)
        overrun = max(0, needed - self._claims[slot])
        self._claims[slot] += overrun
        self.unclaimed -= overrun
        cached = self._prefixes[key].pages if not held and key in self._prefixes else []
        missing = needed - held - len(cached)
        self._drop_idle_prefixes(missing, but=key)
        # One that holds nothing evicts nobody, or a single eviction would run down the line.
        for younger in reversed(self._claims) if held else ():
            if younger == slot or missing <= len(self._free_pages):
                break
            self._empty(younger)
            self._drop_idle_prefixes(missing, but=key)
        if needed <= held or missing > len(self._free_pages):
            return
        pages = cached + [self._free_pages.pop() for _ in range(missing)]
        self.table[slot, held:needed], self.held[slot] = pages, needed
        if key and not held:
            prefix = self._prefixes.pop(key, None) or _Prefix(pages[: self._prefix_pages[slot]])
            prefix.holders += 1
            self._prefixes[key] = prefix

    def cached_prefixes(self, slots: Integers) -> Iterator[tuple[int, Integers]]:
        """Each slot that can skip tokens which another has read, and the pages that hold them."""
        for slot in self._inside_prefix(slots):
            prefix = self._prefixes[self._keys[slot]]
            if prefix.filled > self.filled[slot]:
                yield slot, self.table[slot, : len(prefix.pages)]
                self.filled[slot] = prefix.filled

    def fill(self, slots: Integers, tokens: Integers) -> None:
        """So many more tokens of each slot are now in the cache."""
        readers = self._inside_prefix(slots)
        self.filled[slots] += tokens
        for slot in readers:
            prefix = self._prefixes[self._keys[slot]]
            read = min(int(self.filled[slot]), len(prefix.pages) * PAGE_TOKENS)
            prefix.filled = max(prefix.filled, read)

    def close(self, slot: int) -> None:
        self._empty(slot)
        self.unclaimed += self._claims.pop(slot)
        self._free_slots.append(slot)
        if key := self._keys.pop(slot, None):
            self._slots_by_key[key] -= 1
            if self._slots_by_key[key]:
                self.unclaimed -= int(self._prefix_pages[slot])
            else:
                del self._slots_by_key[key]

    def _inside_prefix(self, slots: Integers) -> list[int]:
        return list(slots[self.filled[slots] < self._prefix_pages[slots] * PAGE_TOKENS].tolist())

    def _empty(self, slot: int) -> None:
        if self.held[slot] and slot in self._keys:
            self._prefixes[self._keys[slot]].holders -= 1
        self._free_pages += self.table[slot, self._prefix_pages[slot] : self.held[slot]].tolist()
        self.held[slot] = self.filled[slot] = 0

    def _drop_idle_prefixes(self, wanted_pages: int, *, but: bytes | None) -> None:
        if wanted_pages <= len(self._free_pages):
            return
        for key, prefix in list(self._prefixes.items()):
            if wanted_pages > len(self._free_pages) and key != but and not prefix.holders:
                self._free_pages += self._prefixes.pop(key).pages
