"""WebSockets for back ends: one call's messages and events, and the starts and ends of all."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal

from aiohttp import WSCloseCode, WSMsgType, web
from pydantic import BaseModel, Field

from media_server.call.call import Call
from media_server.call.registry import Calls
from sayline_core.errors import ApiError
from signaling.auth.tokens import TOKEN, is_visitor
from signaling.calls.attachment import Attachment, EventOutbox, Role
from signaling.calls.event_hub import CallEventHub
from signaling.calls.groups import group
from signaling.calls.groups.registry import GROUPS
from signaling.http.bodies import read_model
from signaling.http.policy import Policy
from signaling.http.websockets import is_websocket, websocket_for

_PING_AFTER_S = 20.0
# The sockets of one call. They are counted apart, so that a token cannot keep a back end out.
_MAX_SOCKETS = {"token": 4, "key": 64}


class CallEventsQuery(BaseModel):
    replay: Literal["true", "false"] = Field(
        default="false",
        description="Start with the tool calls that wait, and in a young call with all so far.",
    )
    acks: Literal["true", "false"] = Field(default="false", description="Answer each message.")
    lease: str | None = Field(
        default=None, description="Own the call that a group was offered. Implies both others."
    )


class ServerEventsQuery(BaseModel):
    group: str | None = Field(
        default=None, description="Join this group, and get only the offers of calls to own."
    )


def ping_after_s(request: web.Request) -> float:
    """Callers wait while a group's member is frozen, so that must be noticed sooner."""
    is_member = "group" in request.query or "lease" in request.query
    return group.PING_AFTER_S if is_member else _PING_AFTER_S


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
    @Policy(token="own_call", open_in_drain=True, takes=[CallEventsQuery], status=101)
    async def call_events(request: web.Request) -> web.WebSocketResponse:
        """A WebSocket that takes a call's messages and gives its events."""
        asked = await read_model(request, CallEventsQuery)
        call, groups = calls.find(request.match_info["id"]), request.app[GROUPS]
        role, acks = _role(request, asked), asked.acks == "true" or asked.lease is not None
        with ExitStack() as stack:
            socket = stack.enter_context(websocket_for(request, ping_after_s=ping_after_s(request)))
            stack.enter_context(counted(call, "token" if TOKEN in request else "key"))
            if asked.lease is not None:
                groups.check_lease(call, asked.lease)
            _require_upgrade(request)
            owned = (
                stack.enter_context(groups.ownership(call, asked.lease)) if asked.lease else None
            )
            backlog, replay = event_hub.backlog(call), asked.replay == "true"
            attachment = Attachment(call, backlog, replay, acks, role, owned)
            stack.enter_context(attachment.following())
            await socket.prepare(request)
            async with attachment.outbox.writing_to(socket):
                async for message in socket:
                    if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                        attachment.receive(message.data)
                        await asyncio.sleep(0)  # a burst of messages must not hold up the audio
        return socket

    @routes.get("/v1/events")
    @Policy(open_in_drain=True, process="all", takes=[ServerEventsQuery], status=101)
    async def server_events(request: web.Request) -> web.WebSocketResponse:
        """A WebSocket that tells of each call's start and end, or offers calls to a group."""
        asked = await read_model(request, ServerEventsQuery)
        outbox, groups = EventOutbox(), request.app[GROUPS]
        with ExitStack() as stack:
            socket = stack.enter_context(websocket_for(request, ping_after_s=ping_after_s(request)))
            if asked.group is None:
                outbox.catch_up(stack.enter_context(event_hub.watch(outbox.put_event)))
            else:
                groups.check_joinable(asked.group)
                _require_upgrade(request)
                outbox.limit += calls.limit  # it may be offered every call at once
                stack.enter_context(groups.membership(asked.group, outbox.put_event))
            await socket.prepare(request)
            async with outbox.writing_to(socket):
                async for _ in socket:
                    problem = "this socket takes no messages; use /v1/calls/{id}/events"
                    outbox.finish(WSCloseCode.UNSUPPORTED_DATA, problem)
                    await asyncio.sleep(0)
        return socket


def _role(request: web.Request, asked: CallEventsQuery) -> Role:
    if TOKEN not in request:
        return "back_end" if asked.replay == "true" or asked.lease else "client"
    if asked.lease is not None:
        raise ApiError("forbidden_for_token", "only a key may own a call for a group", "lease")
    return "visitor" if is_visitor(request) else "client"


def _require_upgrade(request: web.Request) -> None:
    """A client learns why it was refused from a plain request, which must change nothing."""
    if not is_websocket(request):
        raise web.HTTPBadRequest(text="this route takes only a WebSocket")
