"""WebSockets for back ends: one call's messages and events, and the starts and ends of all."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Literal

from aiohttp import WSCloseCode, WSMsgType, web
from pydantic import BaseModel, Field

from media_server.call.call import Call
from media_server.call.leg import Event
from media_server.call.messages import dump_event, parse_message
from media_server.call.registry import Calls
from sayline_core.errors import ApiError
from signaling.calls.event_hub import CallEventHub
from signaling.http.bodies import MAX_BODY_BYTES, validate
from signaling.http.errors import describe
from signaling.http.policy import Policy

# A reader that falls this far behind is dropped. The calls go on.
_MAX_UNSENT_EVENTS = 1024
_SEND_TIMEOUT_S = 10.0
_TOO_SLOW = WSCloseCode.POLICY_VIOLATION, b"events were not read in time"


class Attachment(BaseModel):
    replay: Literal["true", "false"] = Field(
        default="false", description="In a young call, start with the events so far."
    )
    acks: Literal["true", "false"] = Field(default="false", description="Answer each message.")


def add_event_routes(app: web.Application, calls: Calls) -> None:
    routes = web.RouteTableDef()
    event_hub = CallEventHub(calls)
    server_wide: set[_Outbox] = set()

    def new_socket() -> web.WebSocketResponse:
        return web.WebSocketResponse(timeout=2, heartbeat=20, max_msg_size=MAX_BODY_BYTES)

    @routes.get("/v1/calls/{id}/events")
    @Policy(token="own_call", open_in_drain=True, takes=[Attachment], status=101)
    async def call_events(request: web.Request) -> web.WebSocketResponse:
        """A WebSocket that takes a call's messages and gives its events."""
        call = calls.find(request.match_info["id"])
        asked = validate(Attachment, dict(request.query))
        replay, acks = asked.replay == "true", asked.acks == "true"
        socket, outbox = new_socket(), _Outbox()

        def pass_on(event: Event) -> None:
            outbox.put(event)
            if event["type"] == "call.ended":
                outbox.finish(WSCloseCode.OK)

        with call.watch(pass_on):
            outbox.catch_up(event_hub.opening(call) if replay else ())
            async with outbox.sending(socket, request):
                async for message in socket:
                    if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
                        continue
                    if not acks:
                        call.receive(message.data)
                    elif call.count_message():
                        outbox.put(_acknowledge(call, message.data))
                    await asyncio.sleep(0)  # a burst of messages must not hold up the audio
        return socket

    @routes.get("/v1/events")
    @Policy(open_in_drain=True, process="all", status=101)
    async def server_events(request: web.Request) -> web.WebSocketResponse:
        """A WebSocket that tells of each call's start and end."""
        socket, outbox = new_socket(), _Outbox()
        with event_hub.watch(outbox.put) as already_up:
            outbox.catch_up(already_up)
            server_wide.add(outbox)
            try:
                async with outbox.sending(socket, request):
                    async for _ in socket:
                        problem = b"this socket takes no messages; use /v1/calls/{id}/events"
                        outbox.finish(WSCloseCode.UNSUPPORTED_DATA, problem)
                        await asyncio.sleep(0)
            finally:
                server_wide.remove(outbox)
        return socket

    async def close_all(_: web.Application) -> None:
        for outbox in server_wide:
            outbox.finish(WSCloseCode.GOING_AWAY, b"the server is shutting down")

    app.add_routes(routes)
    app.on_shutdown.append(close_all)


def _acknowledge(call: Call, data: str | bytes) -> Event:
    try:
        call.handle(parse_message(data))
    except ApiError as error:
        return {"type": "ack", "error": describe(error)}
    return {"type": "ack"}


class _Outbox:
    def __init__(self) -> None:
        # None stands for the end.
        self._events: asyncio.Queue[Event | None] = asyncio.Queue()
        self._limit = _MAX_UNSENT_EVENTS
        self._farewell: tuple[WSCloseCode, bytes] | None = None
        self._closing = False

    def put(self, event: Event) -> None:
        if self._events.qsize() >= self._limit:
            self.finish(*_TOO_SLOW)
        if not self._farewell:
            self._events.put_nowait(event)

    def catch_up(self, events: Iterable[Event]) -> None:
        """What happened before the reader came does not count against it."""
        for event in events:
            self._limit += 1
            self.put(event)

    def finish(self, code: WSCloseCode, reason: bytes = b"") -> None:
        """Close the socket once what has been put is sent."""
        if not self._farewell:
            self._farewell = code, reason
            self._events.put_nowait(None)

    @asynccontextmanager
    async def sending(
        self, socket: web.WebSocketResponse, request: web.Request
    ) -> AsyncIterator[None]:
        await socket.prepare(request)
        sender = asyncio.create_task(self._send_to(socket))
        try:
            yield
        finally:
            if not self._closing:
                sender.cancel()
            await asyncio.wait([sender])

    async def _send_to(self, socket: web.WebSocketResponse) -> None:
        code, reason = _TOO_SLOW
        with suppress(ConnectionError, TimeoutError):
            while event := await self._events.get():
                async with asyncio.timeout(_SEND_TIMEOUT_S):
                    await socket.send_str(dump_event(event))
            assert self._farewell
            code, reason = self._farewell
        self._closing = True
        await socket.close(code=code, message=reason, drain=False)
