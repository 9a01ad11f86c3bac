"""The HTTP application."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from media_server.call.registry import Calls
from media_server.transports.webrtc.leg import WebRtcLeg
from signaling.auth.access import Access
from signaling.auth.tokens import TokenScope, token_routes
from signaling.calls.events import add_event_routes
from signaling.calls.ice import IceServers, ice_routes
from signaling.calls.routes import Dial, call_routes
from signaling.http.errors import error_replies
from signaling.http.openapi import openapi_route
from signaling.http.page import page_routes
from signaling.ops.drain import Workload
from signaling.ops.node.routing import Routing
from signaling.ops.status import Models, status_routes
from signaling.realtime.routes import add_realtime_routes
from signaling.speech.routes import add_speech_routes
from signaling.telephony.proof import CarrierProof
from signaling.telephony.routes import add_telephony_routes
from signaling.transcription.routes import transcription_routes
from signaling.voices.routes import voice_routes
from tts_engine.voices.registry import VoiceRegistry

MAX_BODY_BYTES = 256 * 1024


@dataclass(frozen=True)
class Transports:
    """The ways in which a call can be made."""

    new_webrtc_leg: Callable[[], WebRtcLeg]
    ice: IceServers
    carriers: CarrierProof
    dial: Dial | None


def create_app(
    calls: Calls,
    library: VoiceRegistry,
    lines: Transports,
    access: Access,
    page: Path,
    models: Models,
    routing: Routing | None,
) -> web.Application:
    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.middlewares.extend([error_replies, access.middleware])
    if routing:
        routing.add_to(app)
    app.middlewares.extend([TokenScope(calls).middleware, Workload(calls.home.counters).middleware])
    add_telephony_routes(app, calls, lines.carriers, access)
    app.add_routes(call_routes(calls, lines.new_webrtc_leg, lines.dial))
    app.add_routes([*token_routes(access.tokens, lines.ice), *ice_routes(lines.ice)])
    add_realtime_routes(app, calls, lines.new_webrtc_leg, access)
    app.add_routes(transcription_routes(calls.listener_config))
    add_event_routes(app, calls, MAX_BODY_BYTES)
    app.add_routes(status_routes(calls, models))
    app.add_routes(voice_routes(library))
    add_speech_routes(app, library)
    app.add_routes([openapi_route(), *page_routes(page)])
    app.on_response_prepare.append(access.add_cors_headers)
    return app
