"""`/v1/calls/{id}/events`: a call's messages and events over a WebSocket."""

import asyncio
from contextlib import suppress

from aiohttp import WSCloseCode, WSMsgType, web

from media_server.calls import Calls
from media_server.leg import Event
from media_server.messages import dump_event

# A reader that falls this far behind is dropped. The call goes on.
_MOST_UNSENT_EVENTS = 1024
_SEND_TIMEOUT_S = 10.0


def event_routes(calls: Calls, max_message_bytes: int) -> web.RouteTableDef:
    routes = web.RouteTableDef()

    @routes.get("/v1/calls/{id}/events")
    async def events(request: web.Request) -> web.WebSocketResponse:
        """A WebSocket that takes a call's messages and gives its events."""
        call = calls.find(request.match_info["id"])
        socket = web.WebSocketResponse(timeout=2, heartbeat=20, max_msg_size=max_message_bytes)
        outbox = _Outbox()
        with call.watch(outbox.put):
            await socket.prepare(request)
            sender = asyncio.create_task(outbox.send_to(socket))
            try:
                async for message in socket:
                    if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                        call.receive(message.data)
                        await asyncio.sleep(0)  # a burst of messages must not hold up the audio
            finally:
                if not outbox.closing:
                    sender.cancel()
                await asyncio.wait([sender])
        return socket

    return routes


class _Outbox:
    def __init__(self) -> None:
        self._events: asyncio.Queue[Event] = asyncio.Queue(_MOST_UNSENT_EVENTS)
        self._overflowed = False
        self.closing = False

    def put(self, event: Event) -> None:
        try:
            self._events.put_nowait(event)
        except asyncio.QueueFull:
            self._overflowed = True

    async def send_to(self, socket: web.WebSocketResponse) -> None:
        """Until the call has ended, or the reader has fallen behind."""
        code, reason = WSCloseCode.POLICY_VIOLATION, b"events were not read in time"
        with suppress(ConnectionError, TimeoutError):
            while not self._overflowed:
                event = await self._events.get()
                async with asyncio.timeout(_SEND_TIMEOUT_S):
                    await socket.send_str(dump_event(event))
                if event["type"] == "call.ended":
                    code, reason = WSCloseCode.OK, b""
                    break
        self.closing = True
        await socket.close(code=code, message=reason, drain=False)
