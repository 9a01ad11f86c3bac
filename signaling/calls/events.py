"""WebSockets for back ends: one call's messages and events, and the starts and ends of all."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

from aiohttp import WSCloseCode, WSMsgType, web
from pydantic import BaseModel, Field

from media_server.call.call import Call
from media_server.call.leg import JsonEvent
from media_server.call.messages import dump_event, parse_message
from media_server.call.registry import Calls
from media_server.transports.websocket.outbox import Outbox
from sayline_core.errors import ApiError
from signaling.auth.tokens import TOKEN, is_visitor
from signaling.calls.event_hub import CallEventHub
from signaling.http.bodies import read_model
from signaling.http.errors import describe
from signaling.http.policy import Policy
from signaling.http.websockets import websocket_for

# A reader that falls this far behind is dropped. The calls go on.
_MAX_UNSENT_EVENTS = 1024
_SEND_TIMEOUT_S = 10.0
_PING_AFTER_S = 20.0
# The sockets of one call. They are counted apart, so that a token cannot keep a back end out.
_MAX_SOCKETS = {"token": 4, "key": 64}


class Attachment(BaseModel):
    replay: Literal["true", "false"] = Field(
        default="false", description="In a young call, start with the events so far."
    )
    acks: Literal["true", "false"] = Field(default="false", description="Answer each message.")


def add_event_routes(routes: web.RouteTableDef, calls: Calls) -> None:
    event_hub = CallEventHub(calls)
    attached: Counter[tuple[str, str]] = Counter()

    @contextmanager
    def counted(call: Call, credential: str) -> Iterator[None]:
        if attached[key := (call.id, credential)] >= (most := _MAX_SOCKETS[credential]):
            problem = f"a call takes at most {most} events sockets with a {credential}"
            raise ApiError("queue_full", problem)
        attached[key] += 1
        try:
            yield
        finally:
            attached[key] -= 1
            if not attached[key]:
                del attached[key]

    @routes.get("/v1/calls/{id}/events")
    @Policy(token="own_call", open_in_drain=True, takes=[Attachment], status=101)
    async def call_events(request: web.Request) -> web.WebSocketResponse:
        """A WebSocket that takes a call's messages and gives its events."""
        call = calls.find(request.match_info["id"])
        asked = await read_model(request, Attachment)
        replay, acks = asked.replay == "true", asked.acks == "true"
        outbox, visitor = _EventOutbox(), is_visitor(request)

        def pass_on(event: JsonEvent) -> None:
            outbox.put_event(event)
            if event["type"] == "call.ended":
                outbox.finish(WSCloseCode.OK)

        with (
            counted(call, "token" if TOKEN in request else "key"),
            call.events.watch(pass_on, visitor=visitor),
            websocket_for(request, ping_after_s=_PING_AFTER_S) as socket,
        ):
            outbox.catch_up(event_hub.opening(call, visitor=visitor) if replay else ())
            await socket.prepare(request)
            async with outbox.writing_to(socket):
                async for message in socket:
                    if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
                        continue
                    if not acks:
                        call.receive_from(message.data, visitor=visitor)
                    elif call.count_message():
                        outbox.put_event(_acknowledge(call, message.data, visitor=visitor))
                    await asyncio.sleep(0)  # a burst of messages must not hold up the audio
        return socket

    @routes.get("/v1/events")
    @Policy(open_in_drain=True, process="all", status=101)
    async def server_events(request: web.Request) -> web.WebSocketResponse:
        """A WebSocket that tells of each call's start and end."""
        outbox = _EventOutbox()
        with (
            event_hub.watch(outbox.put_event) as already_up,
            websocket_for(request, ping_after_s=_PING_AFTER_S) as socket,
        ):
            outbox.catch_up(already_up)
            await socket.prepare(request)
            async with outbox.writing_to(socket):
                async for _ in socket:
                    problem = "this socket takes no messages; use /v1/calls/{id}/events"
                    outbox.finish(WSCloseCode.UNSUPPORTED_DATA, problem)
                    await asyncio.sleep(0)
        return socket


def _acknowledge(call: Call, data: str | bytes, *, visitor: bool) -> JsonEvent:
    try:
        call.handle(parse_message(data), visitor=visitor)
    except ApiError as error:
        return {"type": "ack", "error": describe(error)}
    return {"type": "ack"}


class _EventOutbox(Outbox):
    def __init__(self) -> None:
        super().__init__(_MAX_UNSENT_EVENTS, lambda _: 1, _SEND_TIMEOUT_S)

    def put_event(self, event: JsonEvent) -> None:
        self.put(dump_event(event))

    def catch_up(self, events: Iterable[JsonEvent]) -> None:
        """Events from before the reader came do not count against its limit."""
        for event in events:
            self.limit += 1
            self.put_event(event)
