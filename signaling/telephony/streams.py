"""A carrier's WebSocket, from its opening until it is a call."""

import asyncio
import logging
from typing import Any

from aiohttp import WSCloseCode, web

from media_server.call.registry import Calls
from media_server.transports.websocket.carrier_frames import Start
from media_server.transports.websocket.carriers import TOKEN, read_opening, take_token
from media_server.transports.websocket.dialect import BadFrame
from media_server.transports.websocket.leg import SocketLeg, frame_in
from media_server.transports.websocket.outbox import close_socket
from sayline_core.errors import ApiError
from signaling.http.connections import break_off
from signaling.http.websockets import require_websocket, websocket_for
from signaling.telephony.webhooks import Webhook

logger = logging.getLogger(__name__)

START_TIMEOUT_S = 5.0
# The most sockets that may wait for their start frame. A carrier sends it within milliseconds, so
# the oldest socket is dropped to make room, and idle ones cannot keep a carrier out.
MAX_WAITING = 128
# A carrier sends audio all the time, and is not asked to answer pings.
PEER_TIMEOUT_S = 30.0
_MAX_OPENING_FRAMES = 8


class Streams:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._waiting: list[web.Request] = []

    async def serve(self, webhook: Webhook, request: web.Request) -> web.WebSocketResponse:
        require_websocket(request, "this is the stream; set the webhook to use POST")
        with websocket_for(request, receive_timeout_s=PEER_TIMEOUT_S) as socket:
            await socket.prepare(request)
            if len(self._waiting) >= MAX_WAITING:
                break_off(self._waiting.pop(0))
            self._waiting.append(request)
            try:
                admitted = await self._admit(webhook, request, socket)
            finally:
                self._waiting = [each for each in self._waiting if each is not request]
            if admitted:
                leg, about = admitted
                await leg.serve(socket, **about)
        return socket

    async def close(self, _: web.Application) -> None:
        for request in self._waiting:
            break_off(request)

    async def _admit(
        self, webhook: Webhook, request: web.Request, socket: web.WebSocketResponse
    ) -> tuple[SocketLeg, dict[str, Any]] | None:
        try:
            start = await _read_start(socket)
            about = _identify(webhook, request, start)
            leg = SocketLeg(webhook.carrier(start))
            self._calls.open(leg)
            return leg, about
        except BadFrame as error:
            code, problem = WSCloseCode.POLICY_VIOLATION, f"it sent {error}"
        except ApiError as error:
            code, problem = WSCloseCode.TRY_AGAIN_LATER, str(error)
        logger.warning("Refused a %s stream: %s", webhook.carrier.transport, problem)
        await close_socket(socket, code, problem)
        return None


def _identify(webhook: Webhook, request: web.Request, start: Start) -> dict[str, Any]:
    """Where the start frame and the webhook differ, the webhook wins, as only it is signed."""
    parameters = dict(start.parameters or {})
    info = webhook.redeem(take_token(parameters) or request.query.get(TOKEN, ""))
    return {
        "caller_id": info.caller_id or start.caller_id,
        "called_id": info.called_id or start.called_id,
        "carrier_call_id": start.call_id,
        "parameters": parameters | info.parameters,
    }


async def _read_start(socket: web.WebSocketResponse) -> Start:
    try:
        async with asyncio.timeout(START_TIMEOUT_S):
            for _ in range(_MAX_OPENING_FRAMES):
                if (frame := frame_in(await socket.receive())) is None:
                    raise BadFrame("no start before it closed")
                if start := read_opening(frame):
                    return start
    except TimeoutError:
        raise BadFrame(f"no start within {START_TIMEOUT_S:g} s") from None
    raise BadFrame(f"no start among its first {_MAX_OPENING_FRAMES} frames")
