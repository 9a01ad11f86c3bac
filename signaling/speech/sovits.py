"""GPT-SoVITS's `api_v2`."""

import asyncio
from dataclasses import replace
from typing import Annotated, Literal

from aiohttp import web
from pydantic import Field, field_validator

from media_server.audio.encoding import Format
from media_server.errors import CallError
from signaling.bodies import validate
from signaling.errors import Refusal, error_reply
from signaling.speech.cuts import Method, cut
from signaling.speech.fields import SpeechOptions, Speed, Text, either, read_fields, voice_for_path
from signaling.speech.order import Order, Script
from signaling.speech.replies import reply
from signaling.speech.requests import Requests
from tts_engine.interface import MAX_LANGUAGE_CHARS, SpeechError, Voices

# That of its usual models. `raw` does not state a rate, so clients count on this one.
_SAMPLE_RATE = 32_000

_FORMATS: dict[str, tuple[Format, str | None]] = {
    "wav": ("wav", None),
    "raw": ("pcm", "audio/raw"),
    "ogg": ("opus", "audio/ogg"),
    "aac": ("aac", None),
    # SillyTavern offers these as well.
    "mp3": ("mp3", None),
    "flac": ("flac", None),
    "auto": ("wav", None),
}


class SovitsSpeech(SpeechOptions):
    text: Text
    ref_audio_path: Annotated[str, either("ref_audio_path", "target_voice")] = Field(
        "", description="A voice's name, or a path whose stem is one. Never a file."
    )
    language: str | None = Field(
        None, alias="text_lang", max_length=MAX_LANGUAGE_CHARS, description="Such as en or all_zh."
    )
    speed: Speed = Field(1, alias="speed_factor")
    text_split_method: Method = Field("cut5", description="Where the text is cut into fragments.")
    fragment_interval: float = Field(
        0.3, ge=0, le=5, description="Seconds of silence after each fragment."
    )
    media_type: Literal["wav", "raw", "ogg", "aac", "mp3", "flac", "auto"] = Field(
        "wav", description="raw is 16-bit little-endian, at 32 kHz."
    )
    streaming_mode: int = Field(0, ge=0, le=3, description="0 or false gives a whole file.")

    @field_validator("streaming_mode", mode="before")
    @classmethod
    def _read_boolean(cls, mode: object) -> object:
        return {"true": 1, "false": 0}.get(mode.lower(), mode) if isinstance(mode, str) else mode

    @field_validator("seed", mode="before")
    @classmethod
    def _read_random_seed(cls, seed: object) -> object:
        return None if seed in (-1, "-1", "") else seed

    @field_validator("language")
    @classmethod
    def _read_language(cls, language: str) -> str:
        return language.lower().removeprefix("all_").removeprefix("auto_")

    def translate(self, voices: Voices) -> Order:
        order = self.order(_FORMATS[self.media_type][0], streamed=self.streaming_mode > 0)
        if self.ref_audio_path:
            order = order.in_voice(voice_for_path(self.ref_audio_path, voices, "ref_audio_path"))
        return replace(order, sample_rate=_SAMPLE_RATE, pause_s=self.fragment_interval)


def sovits_routes(requests: Requests) -> web.RouteTableDef:
    routes = web.RouteTableDef()

    @routes.get("/tts", allow_head=False)
    @routes.post("/tts")
    @routes.post("/")  # where SillyTavern's two GPT-SoVITS providers send it
    async def tts(request: web.Request) -> web.StreamResponse:
        """Speak a text, as GPT-SoVITS does."""
        try:
            body = validate(SovitsSpeech, await read_fields(request))
            order = body.translate(requests.synthesizer.voices)
            script = await asyncio.to_thread(
                lambda: Script(*cut(body.text, body.text_split_method))
            )
            synthesis = requests.open(order, script)
        except (CallError, SpeechError) as error:
            return _refuse(error)
        return await reply(request, synthesis, _FORMATS[body.media_type][1], _refuse)

    return routes


def _refuse(error: Refusal) -> web.Response:
    return error_reply(error, message=str(error))
