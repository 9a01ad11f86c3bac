"""Tells the requests that start a call from all the others."""

from aiohttp import web

from signaling.http.bodies import parse_object, read_text


def opens_call(request: web.Request) -> bool:
    """By one of our own two routes."""
    return (request.method, request.path) in (("POST", "/v1/calls"), ("GET", "/v1/calls/socket"))


async def dials(request: web.Request) -> bool:
    """Whether it asks for a call to a SIP address."""
    asked = request.method, request.path, request.content_type
    is_json_order = asked == ("POST", "/v1/calls", "application/json")
    return is_json_order and "to" in parse_object(await read_text(request))
