"""GPT-SoVITS's `api_v2`."""

import asyncio
import re
from dataclasses import replace
from typing import Annotated, Literal

from aiohttp import web
from pydantic import BeforeValidator, Field, field_validator

from media_server.audio.encoding import Format
from sayline_core.errors import ApiError
from signaling.http.bodies import AUDIO, validate
from signaling.http.errors import error_reply
from signaling.http.policy import Policy
from signaling.speech.dialects.sovits_cuts import Method, cut
from signaling.speech.fields import (
    SpeechOptions,
    Speed,
    Text,
    either,
    read_speech_fields,
    voice_for_path,
)
from signaling.speech.job import SpeechJob, TextInput
from signaling.speech.replies import reply
from signaling.speech.requests import Requests
from tts_engine.interface import MAX_LANGUAGE_CHARS, Voices
from tts_engine.voices.registration import language_code, not_a_switch

# That of its usual models. `raw` does not state a rate, so clients count on this one.
_SAMPLE_RATE = 32_000

# Each means that language mixed with English. SillyTavern sends zh unless it is told otherwise.
_MIXED = ("zh", "ja", "ko", "yue", "auto_yue")
_CJK = re.compile("[\u1100-\u11ff\u2e80-\ud7ff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff]")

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
    text_lang: str = Field("", max_length=MAX_LANGUAGE_CHARS, description="Such as en or all_zh.")
    speed: Annotated[Speed, either("speed_factor", "speed")] = 1
    text_split_method: Method = Field("cut5", description="Where the text is cut into fragments.")
    fragment_interval: Annotated[float, Field(ge=0, le=5), BeforeValidator(not_a_switch)] = Field(
        0.3, description="Seconds of silence after each fragment."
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

    @field_validator("text_lang")
    @classmethod
    def _check_language(cls, text_lang: str) -> str:
        _language(text_lang.lower())
        return text_lang.lower()

    def translate(self, voices: Voices) -> SpeechJob:
        job = self.to_job(_FORMATS[self.media_type][0], streamed=self.streaming_mode > 0)
        if self.ref_audio_path:
            job = job.in_voice(voice_for_path(self.ref_audio_path, voices, "ref_audio_path"))
        if self.text_lang and (self.text_lang not in _MIXED or _CJK.search(self.text)):
            job = replace(job, speech=replace(job.speech, language=_language(self.text_lang)))
        return replace(job, sample_rate=_SAMPLE_RATE, pause_s=self.fragment_interval)


def add_sovits_routes(routes: web.RouteTableDef, requests: Requests) -> None:
    @routes.get("/tts", allow_head=False)
    @routes.post("/tts")
    @routes.post("/")  # where SillyTavern's two GPT-SoVITS providers send it
    @Policy(takes=[SovitsSpeech], gives=[AUDIO])
    async def tts(request: web.Request) -> web.StreamResponse:
        """Speak a text, as GPT-SoVITS does."""
        try:
            body = validate(SovitsSpeech, await read_speech_fields(request))
            job = body.translate(requests.synthesizer.voices)
            text_input = await asyncio.to_thread(
                lambda: TextInput(*cut(body.text, body.text_split_method))
            )
            synthesis = requests.open(job, text_input)
        except ApiError as error:
            return _refuse(error)
        return await reply(request, synthesis, _FORMATS[body.media_type][1], _refuse)


def _language(text_lang: str) -> str | None:
    return language_code(text_lang.removeprefix("all_").removeprefix("auto_"))


def _refuse(error: ApiError) -> web.Response:
    return error_reply(error, message=str(error))
