"""A limit on how many jobs run at once, with a bounded queue for the rest."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sayline_core.errors import ApiError

MAX_WAITING = 256
# OpenAI's SDKs give up after ten minutes, and should be told why before that.
MAX_WAIT_S = 540.0


class ConcurrencyLimit:
    """Jobs start in the order in which they came."""

    def __init__(self, at_once: int) -> None:
        self._slots = asyncio.Semaphore(at_once)
        self._waiting = 0

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """Raises `ApiError` if the queue is full, or if the wait is too long."""
        if self._waiting >= MAX_WAITING:
            raise ApiError("overloaded", f"{MAX_WAITING} files are waiting already; try again")
        self._waiting += 1
        try:
            async with asyncio.timeout(MAX_WAIT_S):
                await self._slots.acquire()
        except TimeoutError:
            problem = f"the file waited {MAX_WAIT_S:g} s behind others; try again"
            raise ApiError("overloaded", problem) from None
        finally:
            self._waiting -= 1
        try:
            yield
        finally:
            self._slots.release()
