"""`/v1/calls`: offers, trickle ICE and hang-up as in WHIP, and control from a back end."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Literal

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from media_server.call.call import Call
from media_server.call.messages import Interrupt, parse_say
from media_server.call.registry import Calls
from media_server.transports.webrtc.leg import WebRtcLeg
from sayline_core.errors import ApiError
from signaling.http.bodies import parse_object, read_text, require_type, validate

SDP = "application/sdp"
JSON = "application/json"
FRAGMENT = "application/trickle-ice-sdpfrag"

# Takes a SIP address and our caller id, and gives the call once it is answered.
Dial = Callable[[str, str], Awaitable[Call]]


class JsonOffer(BaseModel):
    sdp: str
    type: Literal["offer"] = "offer"


class JsonDial(BaseModel):
    model_config = ConfigDict(extra="forbid")

    to: str = Field(description="A SIP address at an allowed peer.")
    caller_id: str = "sayline"


def call_routes(
    calls: Calls, new_leg: Callable[[], WebRtcLeg], dial: Dial | None
) -> web.RouteTableDef:
    routes = web.RouteTableDef()

    @routes.post("/v1/calls")
    async def create(request: web.Request) -> web.Response:
        """Start a call, by answering a WebRTC offer or by dialling a SIP address."""
        require_type(request, SDP, JSON)
        offer = await read_text(request)
        if request.content_type == JSON:
            if fields := _dial_fields(offer):
                return await _place_call(fields, dial)
            offer = _sdp_in(offer)
        leg = new_leg()
        call = calls.open(leg)
        try:
            answer = await leg.answer(offer)
        except BaseException:
            call.end("rejected")
            raise
        headers = _location(call)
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
            raise ApiError("unsupported_offer", "only a WebRTC call takes candidates")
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


def _location(call: Call) -> dict[str, str]:
    return {"Location": f"/v1/calls/{call.id}"}


def _dial_fields(text: str) -> dict[str, Any] | None:
    with suppress(ApiError):
        fields = parse_object(text)
        if "to" in fields and "sdp" not in fields:
            return fields
    return None


async def _place_call(fields: dict[str, Any], dial: Dial | None) -> web.Response:
    order = validate(JsonDial, fields)
    if not dial:
        raise ApiError("invalid_request", "the server was started without --sip-port", "to")
    call = await dial(order.to, order.caller_id)
    return web.json_response(call.describe(), status=201, headers=_location(call))


def _sdp_in(text: str) -> str:
    try:
        return JsonOffer.model_validate_json(text).sdp
    except ValidationError:
        problem = 'the body must be {"type": "offer", "sdp": "..."}'
        raise ApiError("invalid_request", problem, "sdp") from None
