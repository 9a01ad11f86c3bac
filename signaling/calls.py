"""`/v1/calls`: offers, trickle ICE and hang-up as in WHIP, and control from a back end."""

from collections.abc import Awaitable, Callable
from typing import Literal

from aiohttp import web
from pydantic import BaseModel, ValidationError

from media_server.call import Call
from media_server.calls import Calls
from media_server.errors import CallError
from media_server.messages import Interrupt, parse_say
from media_server.webrtc.leg import WebRtcLeg
from signaling.bodies import read_text, require_type

SDP = "application/sdp"
JSON = "application/json"
FRAGMENT = "application/trickle-ice-sdpfrag"

# Starts a call to a SIP address.
Dial = Callable[[str], Awaitable[Call]]


class JsonOffer(BaseModel):
    sdp: str
    type: Literal["offer"] = "offer"


def call_routes(
    calls: Calls, new_leg: Callable[[], WebRtcLeg], dial: Dial | None
) -> web.RouteTableDef:
    routes = web.RouteTableDef()

    @routes.post("/v1/calls")
    async def create(request: web.Request) -> web.Response:
        """Answer a WebRTC offer, and so start a call."""
        offer = await _read_offer(request)
        leg = new_leg()
        call = calls.open(leg)
        try:
            answer = await leg.answer(offer)
        except BaseException:
            call.end("rejected")
            raise
        headers = {"Location": f"/v1/calls/{call.id}"}
        if request.content_type == SDP:
            return web.Response(status=201, body=answer.encode(), content_type=SDP, headers=headers)
        body = {"sdp": answer, "type": "answer", "id": call.id}
        return web.json_response(body, status=201, headers=headers)

    @routes.get("/v1/calls")
    async def index(_: web.Request) -> web.Response:
        """List the calls."""
        return web.json_response({"data": [call.describe() for call in calls.live]})

    @routes.get("/v1/calls/{id}")
    async def show(request: web.Request) -> web.Response:
        """Show a call's state and figures."""
        return web.json_response(calls.find(request.match_info["id"]).describe())

    @routes.patch("/v1/calls/{id}")
    async def trickle(request: web.Request) -> web.Response:
        """Add ICE candidates, as in WHIP."""
        leg = calls.find(request.match_info["id"]).leg
        if not isinstance(leg, WebRtcLeg):
            raise CallError("unsupported_offer", "only a WebRTC call takes candidates")
        require_type(request, FRAGMENT)
        await leg.trickle(await read_text(request))
        return web.Response(status=204)

    @routes.delete("/v1/calls/{id}")
    async def hang_up(request: web.Request) -> web.Response:
        """Hang up at once."""
        call = calls.find(request.match_info["id"])
        call.end("hangup")
        return web.json_response(call.describe())

    @routes.post("/v1/calls/{id}/say")
    async def say(request: web.Request) -> web.Response:
        """Queue speech in a call, or add text to an utterance."""
        call = calls.find(request.match_info["id"])
        speech_id = call.say(parse_say(await read_text(request)))
        return web.json_response({"id": speech_id}, status=202)

    @routes.post("/v1/calls/{id}/interrupt")
    async def interrupt(request: web.Request) -> web.Response:
        """Stop a call's speech, and drop its queue."""
        call = calls.find(request.match_info["id"])
        call.handle(Interrupt())
        return web.json_response(call.describe())

    return routes


async def _read_offer(request: web.Request) -> str:
    require_type(request, SDP, JSON)
    text = await read_text(request)
    if request.content_type == SDP:
        return text
    try:
        return JsonOffer.model_validate_json(text).sdp
    except ValidationError:
        problem = 'the body must be {"type": "offer", "sdp": "..."}'
        raise CallError("invalid_request", problem, "sdp") from None
