"""Puts the dialects together."""

from aiohttp import web

from signaling.speech.dialects.discovery import add_discovery_routes
from signaling.speech.dialects.maya import add_maya_routes
from signaling.speech.dialects.openai import add_openai_routes
from signaling.speech.dialects.sovits import add_sovits_routes
from signaling.speech.dialects.stream import add_stream_routes
from signaling.speech.dialects.xtts import add_xtts_routes
from signaling.speech.requests import Requests, add_request_routes
from signaling.speech.sockets import Sockets
from tts_engine.interface import Synthesizer


def add_speech_routes(
    routes: web.RouteTableDef, app: web.Application, synthesizer: Synthesizer
) -> None:
    requests = Requests(synthesizer)
    sockets = Sockets(requests)
    add_openai_routes(routes, requests)
    add_stream_routes(routes, sockets)
    add_maya_routes(routes, sockets)
    add_sovits_routes(routes, requests)
    add_xtts_routes(routes, requests)
    add_discovery_routes(routes, synthesizer)
    add_request_routes(routes, requests)

    async def stop(_: web.Application) -> None:
        requests.close()
        await sockets.close()

    app.on_shutdown.append(stop)
