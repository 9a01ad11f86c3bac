"""Puts the dialects together."""

from aiohttp import web

from signaling.speech.dialects.discovery import discovery_routes
from signaling.speech.dialects.maya import maya_routes
from signaling.speech.dialects.openai import openai_routes
from signaling.speech.dialects.sovits import sovits_routes
from signaling.speech.dialects.stream import stream_routes
from signaling.speech.dialects.xtts import xtts_routes
from signaling.speech.requests import Requests, request_routes
from signaling.speech.sockets import Sockets
from tts_engine.interface import Synthesizer


def add_speech_routes(app: web.Application, synthesizer: Synthesizer) -> None:
    requests = Requests(synthesizer)
    sockets = Sockets(requests)
    app.add_routes(openai_routes(requests))
    app.add_routes(stream_routes(sockets))
    app.add_routes(maya_routes(sockets))
    app.add_routes(sovits_routes(requests))
    app.add_routes(xtts_routes(requests))
    app.add_routes(discovery_routes(synthesizer))
    app.add_routes(request_routes(requests))

    async def stop(_: web.Application) -> None:
        requests.close()
        await sockets.close()

    app.on_shutdown.append(stop)
