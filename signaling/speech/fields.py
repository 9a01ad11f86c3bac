"""The fields that the dialects share, and how a request's are read."""

import unicodedata
from dataclasses import fields
from pathlib import PureWindowsPath
from typing import Annotated, Any

from aiohttp import web
from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)

from media_server.audio.encoding import Format
from sayline_core.errors import ApiError, InvalidRequest
from signaling.http.bodies import RequestModel, read_fields
from signaling.speech.job import SpeechJob
from tts_engine.interface import (
    MAX_FIRST_CHUNK_FRAMES,
    MAX_STOP_TOKENS,
    MAX_TEXT_CHARS,
    MAX_VOICE_CHARS,
    Sampling,
    SpeechRequest,
    Voices,
)
from tts_engine.voices.registration import Integer, Language, Number, not_a_switch, sampling_field

# In JSON, one character may be escaped as twelve.
MAX_SPEECH_BYTES = 12 * MAX_TEXT_CHARS + 64 * 1024
MAYA_FRAME_S = 0.08

_REGISTER = "register the recording with POST /v1/voices, and give that voice's name"
# Where other servers take a recording to clone.
_RECORDING_FIELDS = (
    "audio_prompt",
    "ref_audio",
    "ref_audio_b64",
    "ref_audio_path",
    "reference_audio",
    "references",
    "speaker_wav",
)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text


def _repair_surrogates(text: object) -> object:
    """JavaScript, Java and C# cut a text between the halves of an emoji. Neither half is read."""
    if not isinstance(text, str):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


TextPart = Annotated[
    str,
    Field(max_length=MAX_TEXT_CHARS, description="What to say."),
    BeforeValidator(_repair_surrogates),
]
Text = Annotated[TextPart, AfterValidator(_not_blank)]
Speed = Annotated[
    float,
    Field(ge=0.25, le=4, description="Leaves the pitch as it is."),
    BeforeValidator(not_a_switch),
]


def either(*names: str) -> Any:
    """A field that clients know by several names. The first is its own."""
    return Field(validation_alias=AliasChoices(*names))


class SpeechOptions(RequestModel):
    voice: Annotated[str | None, either("voice", "speaker")] = Field(
        None, max_length=MAX_VOICE_CHARS, description="A name from /v1/voices, or one of OpenAI's."
    )
    speed: Speed = 1
    language: Annotated[Language | None, either("language", "lang")] = Field(
        None, description="The text's, if not the voice's own."
    )
    normalize: Annotated[bool, either("normalize", "normalise")] = Field(
        True, description="Whether numbers, Markdown and the like are read as people say them."
    )
    seed: Integer = sampling_field("seed", "Makes the audio repeatable.")
    temperature: Number = sampling_field("temperature", "0 takes the likeliest token.")
    top_p: Number = sampling_field("top_p", "The share of probability to sample from.")
    top_k: Integer = sampling_field("top_k", "How many tokens to sample from; 0 for all.")
    repetition_penalty: Number = sampling_field("repetition_penalty", "1 for none.")
    max_tokens: Annotated[Integer, either("max_tokens", "max_new_tokens")] = sampling_field(
        "max_tokens", "The most for each piece of the text."
    )
    stop_token_ids: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field(
        [], max_length=MAX_STOP_TOKENS, description="Tokens that end a piece, besides the model's."
    )
    initial_codec_chunk_frames: Integer = Field(
        None, ge=0, le=MAX_FIRST_CHUNK_FRAMES, description="Codec frames in the first chunk."
    )
    max_frames: Integer = Field(
        None, ge=1, le=1500, description="Cuts the speech off after this many frames of 80 ms."
    )
    request_id: str | None = Field(
        None, pattern="^[A-Za-z0-9_.:@+=-]{1,128}$", description="Its id under /v1/requests."
    )
    timeout_sec: Number = Field(
        None, ge=0.001, le=86_400, description="Cancels the request this long after it arrives."
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_recordings(cls, given: dict[str, Any]) -> dict[str, Any]:
        for name in _RECORDING_FIELDS:
            if given.get(name) and name not in cls.model_fields:
                raise InvalidRequest(f"{name} is not taken here; {_REGISTER}", name)
        return given

    @field_validator("voice", mode="before")
    @classmethod
    def _unwrap_custom_voice(cls, voice: object) -> object:
        return voice.get("id") or voice if isinstance(voice, dict) else voice

    def to_job(self, format: Format = "pcm", *, streamed: bool = True) -> SpeechJob:
        speech = SpeechRequest(
            voice=self.voice,
            sampling=Sampling(**{each.name: getattr(self, each.name) for each in fields(Sampling)}),
            delivery="stream" if streamed else "file",
            language=self.language,
            normalize=self.normalize,
            first_chunk_frames=self.initial_codec_chunk_frames,
            stop_token_ids=tuple(self.stop_token_ids),
        )
        return SpeechJob(
            speech,
            format,
            speed=self.speed,
            max_duration_s=self.max_frames and self.max_frames * MAYA_FRAME_S,
            id=self.request_id,
            timeout_s=self.timeout_sec,
        )


async def read_speech_fields(request: web.Request) -> dict[str, Any]:
    """`read_fields`, with room for the longest text."""
    try:
        return await read_fields(request.clone(client_max_size=MAX_SPEECH_BYTES))
    except web.HTTPRequestEntityTooLarge:
        problem = f"a text takes at most {MAX_TEXT_CHARS} characters; to clone a voice, {_REGISTER}"
        raise ApiError("request_entity_too_large", problem) from None


def voice_for_path(path: str, voices: Voices, param: str) -> str:
    """The voice that a client means by a recording's path. No file is ever looked at."""
    if not voices.names:
        voices.choose(None)  # says why there are none
    if "://" in path or path.startswith("data:") or len(path) > MAX_VOICE_CHARS:
        raise InvalidRequest(f"{param} takes no recording or URL; {_REGISTER}", param)
    file = PureWindowsPath(unicodedata.normalize("NFC", path))  # which takes either kind of slash
    # An extra engine's voice may be called ENGINE/NAME, where NAME alone is another engine's.
    for name in (path, f"{file.parent.name}/{file.stem}", file.name, file.stem):
        if name in voices.names or name in voices.unlisted:
            return name
    problem = f"there is no voice {file.stem!r}; choose from {', '.join(voices.names)}, or"
    raise InvalidRequest(f"{param}: {problem} {_REGISTER}", param)
