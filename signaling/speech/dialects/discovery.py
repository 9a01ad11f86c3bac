"""The lists of models and voices that OpenAI's clients, and Open WebUI, ask for."""

import time

from aiohttp import web

from sayline_core.errors import Unavailable
from signaling.auth.tokens import IS_STRANGER
from signaling.http.policy import Policy
from tts_engine.interface import Synthesizer, Voices
from tts_engine.voices.registry import VoiceRegistry

# Any model is accepted. Some clients offer, or allow, only those that they know.
_MODELS = ("sayline", "tts-1", "tts-1-hd", "gpt-4o-mini-tts")


async def listed_voices(synthesizer: Synthesizer) -> Voices:
    """While one engine is down the others speak, and clients must still find their voices."""
    try:
        return (await synthesizer.status()).voices
    except Unavailable:
        if not synthesizer.voices.known:
            raise
        return synthesizer.voices


def add_discovery_routes(routes: web.RouteTableDef, voices: VoiceRegistry) -> None:
    started = int(time.time())
    models = [
        {"id": name, "object": "model", "created": started, "owned_by": "sayline"}
        for name in _MODELS
    ]

    @routes.get("/v1/models")
    @Policy(open_in_drain=True)
    async def openai_models(_: web.Request) -> web.Response:
        """List model names, as OpenAI does."""
        return web.json_response({"object": "list", "data": models})

    # Open WebUI fetches these two without its key, and shows OpenAI's lists if it is refused.
    @routes.get("/v1/audio/models")
    @Policy(auth="keyless", open_in_drain=True)
    async def audio_models(_: web.Request) -> web.Response:
        """List model names, as Open WebUI reads them."""
        return web.json_response({"models": [{"id": name, "name": name} for name in _MODELS]})

    @routes.get("/v1/audio/voices")
    @Policy(auth="keyless", open_in_drain=True)
    async def audio_voices(request: web.Request) -> web.Response:
        """List the voices, as Open WebUI reads them."""
        names = (await listed_voices(voices)).names
        if request.get(IS_STRANGER):  # a registered voice may be named after a person or a customer
            names = voices.built_in_names
        return web.json_response({"voices": [{"id": name, "name": name} for name in names]})
