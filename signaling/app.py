"""The HTTP application."""

from collections.abc import Callable
from pathlib import Path

from aiohttp import web

from media_server.calls import Calls
from media_server.voices.library import Library
from media_server.webrtc.leg import WebRtcLeg
from signaling.access import Access
from signaling.calls import call_routes
from signaling.errors import error_replies
from signaling.events import event_routes
from signaling.openapi import openapi_route
from signaling.page import page_routes
from signaling.speech.routes import add_speech_routes
from signaling.status import status_routes
from signaling.voices import voice_routes

MAX_BODY_BYTES = 256 * 1024


def create_app(
    calls: Calls, library: Library, new_leg: Callable[[], WebRtcLeg], access: Access, page: Path
) -> web.Application:
    app = web.Application(
        middlewares=[error_replies, access.middleware], client_max_size=MAX_BODY_BYTES
    )
    app.add_routes(call_routes(calls, new_leg))
    app.add_routes(event_routes(calls, MAX_BODY_BYTES))
    app.add_routes(status_routes(calls))
    app.add_routes(voice_routes(library))
    add_speech_routes(app, library)
    app.add_routes([openapi_route(app), *page_routes(page)])
    app.on_response_prepare.append(access.add_cors_headers)
    return app
