"""The text as it was written, held only until it has been read."""

from collections import deque

# Text is kept in blocks, so that neither adding to a long one nor reading it copies all of it.
_BLOCK_CHARS = 1024
# How far a pattern may look behind the character that it starts at.
_BEHIND_CHARS = 4
# How much that has been read can be held to be read again.
_MAX_HELD_CHARS = 10_000


class Source:
    """A window that moves over the text. `text[at]` is the next character to be read."""

    def __init__(self) -> None:
        self.text = ""
        self.at = 0
        # How much has been added in all, and how much of that came before the window.
        self.chars = 0
        self.base = 0
        self._blocks: deque[str] = deque()
        # The places that no piece may run over.
        self._stops: deque[int] = deque()
        self._held_from: int | None = None
        self.closed = False
        # Whether nothing has been added for a while.
        self.stalled = False

    @property
    def has_end_in_sight(self) -> bool:
        return self.closed and not self._blocks

    @property
    def holding(self) -> bool:
        return self._held_from is not None

    def hold(self) -> None:
        """Keep the text from here on, unless it grows too long, so that `rewind` can return."""
        self._held_from = self.base + self.at

    def release(self) -> None:
        self._held_from = None

    def rewind(self) -> bool:
        start, self._held_from = self._held_from, None
        if start is None or self.chars - start > _MAX_HELD_CHARS:
            return False
        self.at = start - self.base
        return True

    def add(self, text: str) -> None:
        self.chars += len(text)
        if self._blocks and len(self._blocks[-1]) + len(text) <= _BLOCK_CHARS:
            self._blocks[-1] += text
        else:
            for at in range(0, len(text), _BLOCK_CHARS):
                self._blocks.append(text[at : at + _BLOCK_CHARS])

    def add_stop(self) -> None:
        if not self._stops or self._stops[-1] < self.chars:
            self._stops.append(self.chars)

    def move_on(self) -> bool:
        """Forget what has been read and bring more into the window, if there is more."""
        if not self._blocks:
            return False
        if self._held_from is not None and self.base + self.at > self._held_from + _MAX_HELD_CHARS:
            self.release()
        needed = self.at if self._held_from is None else self._held_from - self.base
        read = max(0, needed - _BEHIND_CHARS)
        self.text = self.text[read:] + self._blocks.popleft()
        self.base += read
        self.at -= read
        return True

    def horizon(self) -> tuple[int, bool]:
        """How far the window may be read, and whether that is for a stop, which nothing changes."""
        if self._stops and self._stops[0] - self.base <= len(self.text):
            return self._stops[0] - self.base, True
        return len(self.text), False

    def pass_stops(self, upto: int) -> int | None:
        """Drop the stops up to a place in the window. Returns where in the text the last was."""
        last = None
        while self._stops and self._stops[0] <= self.base + upto:
            last = self._stops.popleft()
        return last
