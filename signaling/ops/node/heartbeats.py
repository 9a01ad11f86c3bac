"""Tells which of a node's processes are running, without waiting for any of them to answer."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sayline_core.shared_counters import SEEN_AT_MS, SharedCounters

_BEAT_S = 0.2
# A process that has not been seen for this long is given no new calls, and left out of lists.
_GONE_MS = 1000


class Heartbeats:
    def __init__(self, counters: SharedCounters) -> None:
        self._counters = counters

    async def run(self) -> None:
        while True:
            self._counters.set(SEEN_AT_MS, _now_ms())
            await asyncio.sleep(_BEAT_S)

    def is_alive(self, index: int) -> bool:
        seen_at_ms = self._counters.column(SEEN_AT_MS)[index]
        return index == self._counters.row or _now_ms() - seen_at_ms < _GONE_MS

    @asynccontextmanager
    async def while_alive(self, index: int) -> AsyncIterator[None]:
        """Raises `TimeoutError` if that process's heartbeat stops during the block."""
        loop = asyncio.get_running_loop()
        timer: asyncio.Handle

        def look() -> None:
            nonlocal timer
            if self.is_alive(index):
                timer = loop.call_later(_BEAT_S / 2, look)
            else:
                timeout.reschedule(loop.time())

        async with asyncio.timeout(None) as timeout:
            timer = loop.call_soon(look)
            try:
                yield
            finally:
                timer.cancel()


def _now_ms() -> int:
    return round(time.monotonic() * 1000)
