"""Lets the work that is under way finish, and takes no more."""

import asyncio
import time

from aiohttp import web
from aiohttp.typedefs import Handler

from sayline_core.errors import ApiError
from sayline_core.shared_counters import CALLS, DRAINING, WORKING, SharedCounters

# What a GET or a POST is work at. Calls refuse for themselves, as each kind has its own way to.
_WORK = (
    *("/v1/audio/speech", "/v1/audio/stream", "/v1/audio/transcriptions", "/v1/tts/stream"),
    *("/predict", "/tts", "/tts_to_audio", "/tts_stream"),
)
_LOOK_EVERY_S = 0.05


class Workload:
    """Counts the requests that a drain must wait for."""

    def __init__(self, counters: SharedCounters) -> None:
        self._counters = counters
        self._requests = 0

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        path = request.path.rstrip("/")
        if path not in _WORK and (request.method, path) != ("POST", ""):
            return await handler(request)
        if self._counters.total(DRAINING):
            raise ApiError("unavailable", "the server is shutting down; try another")
        self._count(1)
        try:
            return await handler(request)
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self._requests += change
        self._counters.set(WORKING, self._requests)


async def drain(counters: SharedCounters, timeout_s: float) -> bool:
    """The whole node. False if work was left at the deadline."""
    counters.set(DRAINING, 1)
    deadline = time.monotonic() + timeout_s
    while counters.total(CALLS) or counters.total(WORKING):
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(_LOOK_EVERY_S)
    return True
