"""What a client may send to a call."""

import json
from dataclasses import fields, replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from media_server.errors import CallError
from media_server.turns import TurnSettings
from tts_engine.interface import MAX_VOICE_CHARS, Sampling

_Phrase = Annotated[str, Field(min_length=1, max_length=64)]
_Phrases = Annotated[tuple[_Phrase, ...], Field(max_length=200)]


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Say(_Message):
    type: Literal["say"] = "say"
    # May be left out only by a message that continues an utterance.
    text: str | None = None
    id: str | None = Field(None, min_length=1, max_length=128)
    more: bool = False
    interruptible: bool = True
    voice: str | None = Field(None, max_length=MAX_VOICE_CHARS)
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    repetition_penalty: float | None = None
    max_tokens: int | None = None
    seed: int | None = None

    def sampling(self) -> Sampling:
        return Sampling(**{field.name: getattr(self, field.name) for field in fields(Sampling)})


class Interrupt(_Message):
    type: Literal["interrupt"] = "interrupt"


class Configure(_Message):
    type: Literal["configure"] = "configure"
    voice: str | None = Field(None, max_length=MAX_VOICE_CHARS)
    barge_in: bool | None = None
    sensitivity: float | None = Field(None, ge=0, le=1)
    end_of_turn_ms: int | None = Field(None, ge=100, le=5000)
    push_to_talk: bool | None = None
    backchannels: _Phrases | None = None
    stop_words: _Phrases | None = None
    word_events: bool | None = None

    def applied_to(self, settings: TurnSettings) -> TurnSettings:
        given = {field.name: getattr(self, field.name) for field in fields(TurnSettings)}
        return replace(settings, **{name: v for name, v in given.items() if v is not None})


class Talk(_Message):
    type: Literal["talk"] = "talk"
    pressed: bool


class Hangup(_Message):
    type: Literal["hangup"] = "hangup"


Message = Say | Interrupt | Configure | Talk | Hangup

_ANY_MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


def parse_message(data: str | bytes) -> Message:
    try:
        return _ANY_MESSAGE.validate_json(data)
    except ValidationError as error:
        raise _explain(error, skip=1) from None  # a location starts with the message's type


def parse_say(data: str | bytes) -> Say:
    """A `say` whose `type` goes without saying."""
    try:
        return Say.model_validate_json(data)
    except ValidationError as error:
        raise _explain(error, skip=0) from None


def dump_event(event: dict[str, Any]) -> str:
    return json.dumps(event, ensure_ascii=False)


def _explain(error: ValidationError, skip: int) -> CallError:
    first = error.errors()[0]
    if first["type"].startswith("union_tag"):
        message = "type must be say, interrupt, configure, talk or hangup"
        return CallError("invalid_request", message, "type")
    param = ".".join(map(str, first["loc"][skip:]))[:128] or None
    problem = "unknown field" if first["type"] == "extra_forbidden" else first["msg"]
    return CallError("invalid_request", f"{param}: {problem}" if param else problem, param)
