"""`/v1/calls/socket`: a whole call on one WebSocket, for where UDP does not pass."""

from typing import Literal

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, field_validator

from media_server.call.registry import Calls
from media_server.transports.websocket.leg import SocketLeg
from media_server.transports.websocket.plain import Plain
from sayline_core.errors import ApiError
from signaling.http.bodies import validate
from signaling.http.connections import limit_unsent
from signaling.http.policy import Policy
from signaling.telephony.streams import drop_if_stuck

# A quiet client is pinged after this long, and has half as long again to answer.
PING_AFTER_S = 10.0
_USUAL_RATES = {"pcm": 24000, "mulaw": 8000}


class SocketAudio(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal["pcm", "mulaw"] = "pcm"
    rate: int | None = Field(default=None, description="24000 for pcm, and 8000 for mulaw.")

    @field_validator("rate")
    @classmethod
    def _fills_packets(cls, rate: int) -> int:
        if rate not in range(8000, 48001, 50):
            raise ValueError("must be a multiple of 50 from 8000 to 48000")
        return rate


def socket_call_routes(calls: Calls) -> web.RouteTableDef:
    routes = web.RouteTableDef()

    @routes.get("/v1/calls/socket", allow_head=False)
    @Policy(token="open_call", open_in_drain=True, takes=[SocketAudio], status=101)
    async def connect(request: web.Request) -> web.WebSocketResponse:
        """A WebSocket that is a whole call: its audio, messages and events."""
        audio = validate(SocketAudio, dict(request.query))
        socket = web.WebSocketResponse(
            protocols=["sayline"],
            heartbeat=PING_AFTER_S,
            max_msg_size=request.client_max_size,
            compress=False,
        )
        if not socket.can_prepare(request):
            raise ApiError("invalid_request", "this route takes only a WebSocket")
        leg = SocketLeg(Plain(audio.format, audio.rate or _USUAL_RATES[audio.format]))
        call = calls.open(leg)
        try:
            await socket.prepare(request)
        except BaseException:
            call.end("disconnected")
            raise
        limit_unsent(request)
        await leg.serve(socket)
        drop_if_stuck(request)
        return socket

    return routes
