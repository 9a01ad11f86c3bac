"""What the routes need of a TCP connection, and aiohttp does not offer."""

import asyncio
import socket
import struct
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from aiohttp import HttpVersion11, web

_WATCH_EVERY_S = 0.1
_MAX_UNSENT_BYTES = 64 * 1024


def is_lost(request: web.Request) -> bool:
    return request.transport is None or request.transport.is_closing()


def is_relayed(request: web.Request) -> bool:
    """Whether another process of this node passed the request on, through a Unix socket."""
    return isinstance(request.get_extra_info("sockname"), str)


@contextmanager
def on_disconnect(request: web.Request, callback: Callable[[], None]) -> Iterator[None]:
    """Polls for a lost connection, which aiohttp reports only at the handler's next write."""
    loop = asyncio.get_running_loop()
    timer: asyncio.Handle

    def look() -> None:
        nonlocal timer
        if is_lost(request):
            callback()
        else:
            timer = loop.call_later(_WATCH_EVERY_S, look)

    timer = loop.call_soon(look)
    try:
        yield
    finally:
        timer.cancel()


@asynccontextmanager
async def while_connected(request: web.Request) -> AsyncIterator[None]:
    """Cancels the block if the client leaves, and then raises `ConnectionResetError`."""
    try:
        async with asyncio.timeout(None) as scope:
            with on_disconnect(request, lambda: scope.reschedule(0)):
                yield
    except TimeoutError:
        if scope.expired():
            raise ConnectionResetError from None
        raise


def limit_unsent(request: web.Request) -> None:
    """Shrinks the kernel's send buffer, which could hold minutes of speech that nobody reads."""
    _set_option(request, socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MAX_UNSENT_BYTES)


def break_off(request: web.Request) -> None:
    """End the connection so that no client can take what it has got for the whole reply."""
    if request.version < HttpVersion11:
        # Without chunks a plain close is the proper end of a body, so this has to be a reset.
        _set_option(request, socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    if request.transport:
        request.transport.abort()


def _set_option(request: web.Request, level: int, option: int, value: int | bytes) -> None:
    if connection := request.get_extra_info("socket"):
        with suppress(OSError):  # it has just closed
            connection.setsockopt(level, option, value)
