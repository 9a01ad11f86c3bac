"""The HTTP application. Each route states its own `Policy`, which the middlewares enforce."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler

from media_server.call.registry import Calls
from media_server.transports.webrtc.leg import WebRtcLeg
from signaling.auth.access import Access
from signaling.auth.keys import ApiKeys
from signaling.auth.origins import OriginGuard
from signaling.auth.tokens import TokenScope, token_routes
from signaling.calls.events import add_event_routes
from signaling.calls.ice import IceServers, ice_routes
from signaling.calls.routes import Dial, call_routes
from signaling.calls.websocket import socket_call_routes
from signaling.http.bodies import MAX_BODY_BYTES, MULTIPART
from signaling.http.errors import error_replies
from signaling.http.openapi import openapi_route
from signaling.http.page import page_routes
from signaling.http.policy import Policy
from signaling.ops.drain import Workload
from signaling.ops.metrics import Metrics
from signaling.ops.node.routing import Routing
from signaling.ops.request_log import RequestLog
from signaling.ops.status import Models, status_routes
from signaling.realtime.routes import add_realtime_routes
from signaling.speech.routes import add_speech_routes
from signaling.telephony.proof import CarrierProof
from signaling.telephony.routes import add_telephony_routes
from signaling.transcription.routes import transcription_routes
from signaling.voices.routes import NewVoice, VoiceSeed, voice_routes
from tts_engine.voices.registry import VoiceRegistry

_VOICE_POLICIES = {
    ("GET", "/v1/voices"): Policy(token="read", open_in_drain=True),
    ("POST", "/v1/voices"): Policy(
        open_in_drain=True, takes=[NewVoice], also_takes={MULTIPART: NewVoice}, status=201
    ),
    ("GET", "/v1/voices/{name:[^/]+}"): Policy(open_in_drain=True),
    ("DELETE", "/v1/voices/{name:[^/]+}"): Policy(open_in_drain=True),
    ("POST", "/voice-seed"): Policy(open_in_drain=True, takes=[VoiceSeed]),
}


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
    origins, keys = OriginGuard(access), ApiKeys(access.api_keys, access.rates)
    app.middlewares.extend([error_replies, origins.middleware, keys.middleware])
    if routing:
        routing.add_to(app)
    app.middlewares.extend([TokenScope(calls).middleware, Workload(calls.home.counters).middleware])
    app.add_routes(socket_call_routes(calls))
    add_telephony_routes(app, calls, lines.carriers, keys)
    app.add_routes(call_routes(calls, lines.new_webrtc_leg, lines.dial))
    app.add_routes([*token_routes(keys.tokens, lines.ice), *ice_routes(lines.ice)])
    add_realtime_routes(app, calls, lines.new_webrtc_leg, keys)
    app.add_routes(transcription_routes(calls.listener_config))
    add_event_routes(app, calls)
    app.add_routes(status_routes(calls, models))
    app.add_routes(_voice_routes(library))
    add_speech_routes(app, library)
    app.add_routes([openapi_route(), *page_routes(page)])
    app.on_response_prepare.append(origins.add_cors_headers)
    metrics = Metrics(calls)
    metrics.attach(app)
    RequestLog(calls, metrics.registry).attach(app)
    return app


def _voice_routes(voices: VoiceRegistry) -> web.RouteTableDef:
    routes = voice_routes(voices)
    for route in routes:
        assert isinstance(route, web.RouteDef)
        if policy := _VOICE_POLICIES.get((route.method, route.path)):
            policy(cast(Handler, route.handler))
    return routes
