"""`/v1/voices` and `/voice-seed`."""

import time
from urllib.parse import quote

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field

from sayline_core.offload.helper_processes import HelperProcesses
from sayline_core.offload.spool import Spool
from signaling.http.bodies import MULTIPART, read_model, validate
from signaling.http.policy import Policy
from signaling.speech.dialects.discovery import listed_voices
from signaling.voices.uploads import read_upload
from tts_engine.interface import MAX_VOICE_CHARS
from tts_engine.voices.registration import Integer, Registration, sampling_field
from tts_engine.voices.registry import VoiceRegistry


class NewVoice(Registration):
    """A voice to register: from `ref_audio`, from a `description`, or as a preset of a `base`."""

    # For the API's description. `read_upload` has taken the audio out before the rest is checked.
    ref_audio: str | None = Field(
        None, description="The recording: a form's file, or in JSON base64 or a data URL."
    )


class VoiceSeed(BaseModel):
    model_config = ConfigDict(extra="forbid")

    voice: str = Field(max_length=MAX_VOICE_CHARS, description="Any voice that a request may give.")
    seed: Integer = sampling_field("seed", "The seed to pin, or null to clear it.", default=...)


def add_voice_routes(
    routes: web.RouteTableDef, registry: VoiceRegistry, spool: Spool, helpers: HelperProcesses
) -> None:
    @routes.get("/v1/voices")
    @Policy(token="read", open_in_drain=True)
    async def index(_: web.Request) -> web.Response:
        """List the voices' names, and the tags that a text may hold."""
        known = await listed_voices(registry)
        return web.json_response(
            {
                "voices": known.names,
                "default": next(iter(known.names), None),
                "described": known.described,
                "tags": known.tags,
            }
        )

    @routes.post("/v1/voices")
    @Policy(open_in_drain=True, takes=[NewVoice], also_takes={MULTIPART: NewVoice}, status=201)
    async def create(request: web.Request) -> web.Response:
        """Register a voice."""
        began = time.monotonic()
        fields, recording = await read_upload(request, spool, helpers)
        new = validate(NewVoice, fields)
        voice = new.voice(recording)
        await registry.register(voice, recording, seed=new.seed, replace=new.replace)
        # What Maya3's clients read.
        maya = {"id": voice.name, "mode": new.mode, "ref_lang": voice.language}
        took = {"register_s": round(time.monotonic() - began, 3)}
        about = registry.describe(voice.name) | maya | took
        headers = {"Location": f"/v1/voices/{quote(voice.name)}"}
        return web.json_response(about, status=201, headers=headers)

    @routes.get("/v1/voices/{name:[^/]+}")
    @Policy(open_in_drain=True)
    async def show(request: web.Request) -> web.Response:
        """Show a voice, and the state of its cloning prompt."""
        return web.json_response(registry.describe(request.match_info["name"]))

    @routes.delete("/v1/voices/{name:[^/]+}")
    @Policy(open_in_drain=True)
    async def remove(request: web.Request) -> web.Response:
        """Remove a registered voice, with its recording and its seed."""
        await registry.remove(name := request.match_info["name"])
        return web.json_response({"id": name, "deleted": True})

    @routes.post("/voice-seed")
    @Policy(open_in_drain=True, takes=[VoiceSeed])
    async def pin(request: web.Request) -> web.Response:
        """Pin a voice's seed, or clear it."""
        wanted = await read_model(request, VoiceSeed)
        name = await registry.pin(wanted.voice, wanted.seed)
        return web.json_response({"voice": name, "seed": wanted.seed})
