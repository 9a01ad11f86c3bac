"""Remembers where the keys and values of recent prompts are kept. It holds no tensors."""

from collections import OrderedDict
from collections.abc import Sequence

_ROOT = -1


class PrefixCache:
    """A trie with a numbered slot for each token. The least recently used token goes first.

    A slot is reached only through all the tokens before it, and those are all that its keys and
    values depend on. So conversations share what they have in common, and nothing else.
    """

    def __init__(self, slots: int) -> None:
        self._capacity = slots
        # From a parent's slot and a token to that token's slot, the least recently used first.
        # A parent always comes after its children, so the first is a leaf.
        self._slots: OrderedDict[tuple[int, int], int] = OrderedDict()

    def find(self, tokens: Sequence[int]) -> list[int]:
        """The slots of the longest prefix that is kept."""
        slots: list[int] = []
        slot: int | None
        for token in tokens:
            if (slot := self._slots.get((slots[-1] if slots else _ROOT, token))) is None:
                break
            slots.append(slot)
        self._touch(tokens, slots)
        return slots

    def add(self, tokens: Sequence[int]) -> tuple[int, list[int]]:
        """Returns how many were kept already, and the slots to fill for as many more as fit."""
        slots = self.find(tokens)
        known = len(slots)
        for token in tokens[known : self._capacity]:
            is_full = len(self._slots) == self._capacity
            slot = self._slots.popitem(last=False)[1] if is_full else len(self._slots)
            self._slots[slots[-1] if slots else _ROOT, token] = slot
            slots.append(slot)
        self._touch(tokens, slots)
        return known, slots[known:]

    def _touch(self, tokens: Sequence[int], slots: list[int]) -> None:
        for at in reversed(range(len(slots))):
            self._slots.move_to_end((slots[at - 1] if at else _ROOT, tokens[at]))
