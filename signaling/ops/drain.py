"""Lets the work that is under way finish, and takes no more."""

import asyncio
import time

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from sayline_core.errors import ApiError
from sayline_core.shared_counters import CALLS, DRAINING, WORKING, SharedCounters
from signaling.http.policy import policy_of

_POLL_INTERVAL_S = 0.05


def drain_middleware(counters: SharedCounters) -> Middleware:
    """Counts the requests that a drain must wait for, and refuses new ones during it."""

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        if policy_of(request).open_in_drain:
            return await handler(request)
        if counters.total(DRAINING):
            raise ApiError("unavailable", "the server is shutting down; try another")
        counters.add(WORKING, 1)
        try:
            return await handler(request)
        finally:
            counters.add(WORKING, -1)

    return middleware


async def drain(counters: SharedCounters, timeout_s: float) -> bool:
    """Drains every process of the node. Returns False if work was left at the deadline."""
    counters.set(DRAINING, 1)
    deadline = time.monotonic() + timeout_s
    while counters.total(CALLS) or counters.total(WORKING):
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(_POLL_INTERVAL_S)
    return True
