"""Streamed replies. The 200 waits for the first data, so that an early failure gets its status."""

import asyncio
import json
from contextlib import suppress

from aiohttp import web

from sayline_core.errors import ApiError
from signaling.http.bodies import EVENTS
from signaling.http.connections import break_off
from signaling.http.errors import describe

# Without the second, nginx holds a stream back.
STREAM_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}


def server_sent_event(kind: str, **fields: object) -> bytes:
    return f"data: {json.dumps({'type': kind, **fields})}\n\n".encode()


async def write(request: web.Request, response: web.StreamResponse, data: bytes) -> None:
    await response.prepare(request)
    await response.write(data)


async def fail_stream(request: web.Request, response: web.StreamResponse, error: ApiError) -> None:
    """Breaks off a reply that has begun, after an event that says why if it is made of events."""
    if response.content_type == EVENTS:
        with suppress(OSError):  # which includes a timeout
            await asyncio.wait_for(
                response.write(server_sent_event("error", error=describe(error))), 1
            )
    break_off(request)
