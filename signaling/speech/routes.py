"""Puts the dialects together."""

from aiohttp import web

from signaling.speech.dialects.discovery import add_discovery_routes
from signaling.speech.dialects.maya import add_maya_routes
from signaling.speech.dialects.openai import add_openai_routes
from signaling.speech.dialects.sovits import add_sovits_routes
from signaling.speech.dialects.stream import add_stream_routes
from signaling.speech.dialects.xtts import add_xtts_routes
from signaling.speech.requests import Requests, add_request_routes
from tts_engine.voices.registry import VoiceRegistry


def add_speech_routes(routes: web.RouteTableDef, requests: Requests, voices: VoiceRegistry) -> None:
    add_openai_routes(routes, requests)
    add_stream_routes(routes, requests)
    add_maya_routes(routes, requests)
    add_sovits_routes(routes, requests)
    add_xtts_routes(routes, requests)
    add_discovery_routes(routes, voices)
    add_request_routes(routes, requests)
