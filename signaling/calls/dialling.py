"""Tells a request to dial a SIP address from a WebRTC offer, which comes to the same route."""

from contextlib import suppress
from typing import Any

from aiohttp import web

from sayline_core.errors import ApiError
from signaling.http.bodies import JSON, parse_object, read_text
from signaling.http.policy import policy_of


async def dial_fields(request: web.Request) -> dict[str, Any] | None:
    """The body of a request to dial, or None for any other request.

    The token check, the routing between processes and the handler must agree, so all ask here.
    """
    if policy_of(request).may_dial and request.content_type == JSON:
        text = await read_text(request)
        with suppress(ApiError):  # the handler refuses it as a bad offer
            fields = parse_object(text)
            if "to" in fields and "sdp" not in fields:
                return fields
    return None
