"""Skeleton."""

from aiohttp import web

from tts_engine.interface import Synthesizer


def add_speech_routes(app: web.Application, synthesizer: Synthesizer) -> None:
    pass
