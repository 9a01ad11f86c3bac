"""Joins text that comes in quick small parts, since a flood of messages would end a call."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable

_PAUSE_S = 0.02
_MAX_WAITING = 256


async def in_batches(parts: AsyncIterable[str]) -> AsyncGenerator[str, None]:
    """A part that follows a pause is given at once. Closing this closes `parts`."""
    # Text, and last of all either None or what `parts` raised.
    waiting: asyncio.Queue[str | Exception | None] = asyncio.Queue(_MAX_WAITING)

    async def collect() -> None:
        try:
            async for part in parts:
                if not isinstance(part, str):
                    raise TypeError(f"only text can be said, not {type(part).__name__}")
                await waiting.put(part)
        except Exception as error:
            await waiting.put(error)
        else:
            await waiting.put(None)

    collector = asyncio.create_task(collect())
    try:
        while True:
            batch = [await waiting.get(), *(waiting.get_nowait() for _ in range(waiting.qsize()))]
            if text := "".join(part for part in batch if isinstance(part, str)):
                yield text
            if isinstance(batch[-1], Exception):
                raise batch[-1]
            if batch[-1] is None:
                return
            await asyncio.sleep(_PAUSE_S if text else 0)
    finally:
        collector.cancel()
        await asyncio.wait([collector])
        if isinstance(parts, AsyncGenerator):
            await parts.aclose()
