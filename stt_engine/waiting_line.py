"""Decides whose audio is transcribed next."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from time import monotonic

from stt_engine.clips import Kind
from stt_engine.interface import Busy

# Of calls' clips, and again of files' passages. One call has at most about a dozen.
MAX_WAITING = 4096
# A clip is due after this share of its length, which is also how a call's patience grows.
_DEADLINE_SHARE = 0.5
# Calls keep all files waiting for this long at most, and then one passage goes.
FILE_WAIT_S = 5.0


@dataclass(eq=False)
class _Waiter:
    seconds: float
    admitted: asyncio.Event = field(default_factory=asyncio.Event)


class WaitingLine:
    """Calls' clips go by the earliest deadline, and after them files' passages as they came.

    Up to `slots` run at once, but a passage starts only while fewer than `spare_slots` do. So
    does a partial transcript, which never waits, and which gives way to a clip. Those that
    run together have at most `max_seconds` of audio, since a model's memory grows with that.
    """

    def __init__(self, slots: int, spare_slots: int, max_seconds: float = math.inf) -> None:
        self._slots = slots
        self._spare_slots = spare_slots
        self._max_seconds = max_seconds
        # Each waiter has a deadline. Only a clip's is used.
        self._clips: dict[_Waiter, float] = {}
        self._passages: dict[_Waiter, float] = {}
        # How to stop each partial transcript that is running.
        self._partials: set[Callable[[], None]] = set()
        self._running: set[_Waiter] = set()
        self._file_due = 0.0

    @asynccontextmanager
    async def slot(
        self, seconds: float, kind: Kind, stop: Callable[[], None] = lambda: None
    ) -> AsyncIterator[None]:
        """Waits until audio of this length may run. Raises `Busy` if the line is full."""
        is_file, waiter = kind == "file", _Waiter(seconds)
        has_no_spare = len(self._running) >= self._spare_slots or not self._fits(waiter)
        waiting = self._passages if is_file else self._clips
        if kind == "partial":
            if has_no_spare or self._clips or self._passages:
                raise Busy("there is no time for a partial transcript")
            self._partials.add(stop)
        elif kind == "turn" and has_no_spare and self._partials:
            self._partials.pop()()
        if len(waiting) >= MAX_WAITING:
            raise Busy("too much audio is waiting to be transcribed")
        if not self._passages:
            self._file_due = monotonic() + FILE_WAIT_S
        waiting[waiter] = monotonic() + _DEADLINE_SHARE * seconds
        self._admit()
        try:
            await waiter.admitted.wait()
            yield
        finally:
            self._partials.discard(stop)
            if waiter in self._running:
                self._running.remove(waiter)
                if is_file:  # a slow passage must not use up the calls' time
                    self._file_due = monotonic() + FILE_WAIT_S
            else:
                del waiting[waiter]
            # The delay lets the next window of a long clip join the line first.
            asyncio.get_running_loop().call_soon(self._admit)

    def _fits(self, waiter: _Waiter) -> bool:
        running_s = sum(each.seconds for each in self._running)
        return not self._running or running_s + waiter.seconds <= self._max_seconds

    def _admit(self) -> None:
        while len(self._running) < self._slots:
            has_room = not self._clips and len(self._running) < self._spare_slots
            if self._passages and (has_room or monotonic() >= self._file_due):
                waiting, waiter = self._passages, next(iter(self._passages))
            elif self._clips:
                waiting, waiter = self._clips, min(self._clips, key=self._clips.__getitem__)
            else:
                return
            if not self._fits(waiter):
                return
            if waiting is self._passages:
                self._file_due = monotonic() + FILE_WAIT_S
            del waiting[waiter]
            self._running.add(waiter)
            waiter.admitted.set()
