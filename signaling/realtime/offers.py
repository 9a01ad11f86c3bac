"""Reads the body of `POST /v1/realtime/calls`."""

from aiohttp import web
from pydantic import Field

from sayline_core.errors import ApiError
from signaling.calls.routes import SDP
from signaling.http.bodies import read_text, require_type
from signaling.http.forms import arriving, read_parts
from signaling.realtime.fields import Json, RealtimeModel, parse_json, read
from signaling.realtime.settings import RealtimeSession

FORM = "multipart/form-data"

_TIMEOUT_S = 10.0


class RealtimeOffer(RealtimeModel):
    sdp: str
    session: RealtimeSession = Field(default=RealtimeSession(), description="As JSON.")


async def read_offer(request: web.Request) -> RealtimeOffer:
    require_type(request, SDP, FORM)
    if request.content_type == SDP:
        return RealtimeOffer(sdp=await read_text(request))
    most = request.client_max_size
    too_large = ApiError("request_entity_too_large", f"the form takes at most {most} bytes")
    async with arriving(_TIMEOUT_S):
        parts = await read_parts(request, len(RealtimeOffer.model_fields), most, too_large)
        fields: Json = {part.name: part.data.decode("utf-8-sig") for part in parts}
    if "session" in fields:
        fields["session"] = parse_json(fields["session"])
    return read(RealtimeOffer, fields)
