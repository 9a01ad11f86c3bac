"""What is given to register a voice, whether by a request, a command or an imported file."""

import re
import unicodedata
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from sayline_core.audio.pcm import Pcm
from sayline_core.errors import ApiError
from tts_engine.interface import (
    MAX_LANGUAGE_CHARS,
    MAX_TRANSCRIPT_CHARS,
    MAX_VOICE_CHARS,
    SAMPLING_RANGES,
)
from tts_engine.languages import LANGUAGE_NAMES
from tts_engine.voices.recording import digest_of
from tts_engine.voices.voice import Voice, spelling

MAX_NAME_CHARS = 64
SAMPLING_DEFAULTS = tuple(name for name in SAMPLING_RANGES if name != "seed")

_LANGUAGE_CODE = re.compile(r"([a-zA-Z]{2,3})((?:-[a-zA-Z0-9]{1,8})*)")
# Qwen3-TTS knows its languages by these names.
_CODES = {"": None, "auto": None} | {name.lower(): code for code, name in LANGUAGE_NAMES.items()}
# Persian and the Indic scripts spell with these, though they print as nothing.
_JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"


def _tidy(text: str) -> str:
    text = spelling(" ".join(text.split()))
    if any(unicodedata.category(char) == "Cc" for char in text):
        raise ValueError("must not hold control characters")
    return text


def _name(text: str) -> str:
    name = _tidy(text)
    if "/" in name or "\\" in name:
        raise ValueError("must not hold a slash")
    if not all(char.isprintable() or char in _JOINERS for char in name):
        raise ValueError("must not hold invisible characters")
    if not any(map(str.isalnum, name)):
        raise ValueError("must have a letter or a digit")
    return name


def _description(text: str) -> str:
    if len(text.split()) < 2:
        raise ValueError("must have several words")
    return _tidy(text)


def language_code(text: str) -> str | None:
    """None leaves it to the voice."""
    text = text.strip().replace("_", "-")
    if text.lower() in _CODES:
        return _CODES[text.lower()]
    if code := _LANGUAGE_CODE.fullmatch(text):
        return code[1].lower() + code[2]
    raise ValueError(f"must be a code such as en or pt-BR, not {text!r}")


def not_a_switch(value: Any) -> Any:
    """A form gives its numbers as text, so types are coerced; but `true` is no number."""
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


_Name = Annotated[str, Field(max_length=MAX_NAME_CHARS), AfterValidator(_name)]
_Transcript = Annotated[str, Field(max_length=MAX_TRANSCRIPT_CHARS), AfterValidator(_tidy)]
_Description = Annotated[str, Field(max_length=MAX_VOICE_CHARS), AfterValidator(_description)]
_Base = Annotated[str, Field(max_length=MAX_VOICE_CHARS), AfterValidator(_tidy)]
Language = Annotated[str, Field(max_length=MAX_LANGUAGE_CHARS), AfterValidator(language_code)]
Integer = Annotated[int | None, BeforeValidator(not_a_switch)]
Number = Annotated[float | None, BeforeValidator(not_a_switch)]


def sampling_field(name: str, description: str, default: Any = None) -> Any:
    low, high = SAMPLING_RANGES[name]
    return Field(default, ge=low, le=high, description=description)


class Registration(BaseModel):
    """A voice to register: from a recording, from a `description`, or as a preset of a `base`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: _Name = Field(
        validation_alias=AliasChoices("name", "voice_id", "id"),
        description="What requests will call the voice, in any script.",
    )
    ref_text: _Transcript = Field("", description="The words that are spoken in the recording.")
    mode: Literal["icl_spk", "icl", "spk"] = Field(
        "icl_spk", description="`spk` lets a recording come without its words."
    )
    engine: _Name = Field("", description="The engine to clone with, if not the first that can.")
    description: _Description = Field("", description="How the voice sounds, in a few words.")
    base: _Base = Field("", description="The voice that this one is a preset of.")
    language: Language | None = Field(
        None,
        validation_alias=AliasChoices("language", "lang"),
        description="The language that it speaks, such as `en` or `pt-BR`.",
    )
    temperature: Number = sampling_field("temperature", "Its default temperature.")
    top_p: Number = sampling_field("top_p", "Its default top-p.")
    top_k: Integer = sampling_field("top_k", "Its default top-k.")
    repetition_penalty: Number = sampling_field("repetition_penalty", "Its default penalty.")
    max_tokens: Integer = sampling_field("max_tokens", "Its default limit on a piece's tokens.")
    seed: Integer = sampling_field("seed", "A seed to pin.")
    replace: bool = Field(False, description="Whether it may take the place of one of its name.")

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """A form sends every field, filled in or not."""
        return {key: value for key, value in fields.items() if value not in (None, "")}

    def voice(self, recording: Pcm | None) -> Voice:
        """Raises `ApiError` unless the fields and the recording make one kind of voice."""
        if (recording is not None) + bool(self.description) + bool(self.base) != 1:
            raise ApiError("invalid_request", "give one of ref_audio, description and base")
        sampling = self.model_dump(include=set(SAMPLING_DEFAULTS), exclude_none=True)
        if recording is None:
            for param in ("ref_text", "engine"):
                if getattr(self, param):
                    raise ApiError("invalid_request", f"{param} goes only with ref_audio", param)
            if self.base:
                return Voice(self.name, "preset", self.base, self.language, sampling)
            return Voice(self.name, "described", self.description, self.language, sampling)
        if not self.ref_text and self.mode != "spk":
            problem = "ref_text: give the words that are spoken in the recording"
            raise ApiError("invalid_request", problem, "ref_text")
        return Voice(
            self.name,
            "clone",
            self.ref_text,
            self.language,
            sampling,
            engine=self.engine or None,
            digest=digest_of(recording, self.ref_text, self.language),
            samples=len(recording),
        )
