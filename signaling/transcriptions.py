"""OpenAI's `POST /v1/audio/transcriptions`."""

from aiohttp import web

from media_server.listener import Hearing


def transcription_routes(hearing: Hearing) -> web.RouteTableDef:
    return web.RouteTableDef()
