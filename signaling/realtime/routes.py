"""`/v1/realtime`."""

from collections.abc import Callable

from aiohttp import web

from media_server.calls import Calls
from media_server.webrtc.leg import WebRtcLeg
from signaling.access import Access


def add_realtime_routes(
    app: web.Application, calls: Calls, new_leg: Callable[[], WebRtcLeg], access: Access
) -> None:
    pass
