"""Accepts WebSockets, and closes them at shutdown, in the same way for every route."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aiohttp import WSCloseCode, web

from media_server.transports.websocket.outbox import close_socket
from sayline_core.errors import ApiError
from signaling.http.connections import break_off, limit_unsent
from signaling.http.policy import policy_of

OPEN_SOCKETS = web.AppKey("open_sockets", set[web.WebSocketResponse])


def is_websocket(request: web.Request) -> bool:
    return request.method == "GET" and web.WebSocketResponse().can_prepare(request).ok


def require_websocket(
    request: web.Request, problem: str = "this route takes only a WebSocket"
) -> None:
    """Refuses a plain request early. Otherwise `prepare` refuses it, with `bad_request`."""
    if not is_websocket(request):
        raise ApiError("invalid_request", problem)


@contextmanager
def websocket_for(
    request: web.Request,
    *,
    protocols: Sequence[str] = (),
    ping_after_s: float | None = None,
    receive_timeout_s: float | None = None,
    is_relay: bool = False,
) -> Iterator[web.WebSocketResponse]:
    """Gives a socket for the handler to `prepare`. Until then it can still refuse over HTTP.

    A quiet client is pinged after `ping_after_s`, and has half as long again to answer. A relay is
    not closed at shutdown, since the process behind it has the last word.
    """
    socket = web.WebSocketResponse(
        timeout=2,
        receive_timeout=receive_timeout_s,
        heartbeat=ping_after_s,
        protocols=protocols,
        compress=False,  # it gains little on audio, and would run on the calls' event loop
        max_msg_size=policy_of(request).max_message_bytes,
    )
    limit_unsent(request)
    open_sockets = set() if is_relay else request.app[OPEN_SOCKETS]
    open_sockets.add(socket)
    try:
        yield socket
    finally:
        open_sockets.remove(socket)
    # A closed transport would wait for ever to write its last bytes to a peer that does not read.
    if request.transport and request.transport.get_write_buffer_size():
        break_off(request)


async def close_open_sockets(app: web.Application) -> None:
    code, reason = WSCloseCode.GOING_AWAY, "the server is shutting down"
    await asyncio.gather(*(close_socket(s, code, reason) for s in app[OPEN_SOCKETS] if s.prepared))
