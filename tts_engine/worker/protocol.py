"""The worker's wire format, which is the same on a Unix socket and on TCP.

`GET /status` gives a `Status` as JSON. `GET /speak?request=JSON` is one utterance: a refusal comes
before the upgrade (400 or 503, the reason in a header), and closing the WebSocket cancels. The
worker answers the close once the model has let go of the utterance. A secret is a bearer token.

A worker with no room refuses, so that another can be tried. With `&wait=1` it takes the utterance
into its waiting line instead, and sends an error if the wait is too long.

The client sends JSON objects with any of `texts` (a piece ends after each but the last), `end` and
`played`. The worker sends binary chunks, and JSON of the types `began` and `notice`, then `done` or
`error`. As keepalives, the client sends an empty object and the worker the type `waiting`. An error
that is marked `lost` is this worker's own failure, so another worker may succeed.

A request's pronunciations would not fit in a URL, so the first message has them as `pronounce`.

A request names its reference without the audio. A worker that has no prompt for it yet sends the
type `reference`, and is answered with the PCM in one binary message.
"""

import json
import struct
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import asdict, replace
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter

from sayline_core.audio.pcm import Pcm
from sayline_core.errors import EngineError, InvalidRequest, Overloaded, Unavailable, WorkerLost
from tts_engine.interface import (
    MAX_FIRST_CHUNK_FRAMES,
    MAX_LANGUAGE_CHARS,
    MAX_RESPELLING_CHARS,
    MAX_STOP_TOKENS,
    MAX_TERM_CHARS,
    MAX_TERMS,
    MAX_TRANSCRIPT_CHARS,
    Chunk,
    Delivery,
    Reference,
    Sampling,
    SpeechRequest,
    Status,
)

# Raise it with any change that the other end would misread.
VERSION = "1"
VERSION_HEADER = "Sayline-Protocol"
ERROR_HEADER = "Sayline-Error"
# A load balancer may add these to a status: the workers that are up, and their utterances.
WORKERS_HEADER = "Sayline-Workers"
UTTERANCES_HEADER = "Sayline-Utterances"

# What reading a message that is not as described here may raise.
MALFORMED = (
    ValueError,
    TypeError,
    KeyError,
    AttributeError,
    OverflowError,
    RecursionError,
    struct.error,
)

# A chunk's fields in order, but for its audio, and with the span as two numbers.
_CHUNK_HEADER = struct.Struct("<3I?3I?")
_STATUS = TypeAdapter(Status)
_ERRORS = {kind.code: kind for kind in (Overloaded, Unavailable)}

_Language = Annotated[str, Field(max_length=MAX_LANGUAGE_CHARS)] | None
_Term = Annotated[str, Field(max_length=MAX_TERM_CHARS)]
_Respelling = Annotated[str, Field(max_length=MAX_RESPELLING_CHARS)]


class _Message(BaseModel, strict=True, extra="forbid", hide_input_in_errors=True):
    """A value of the wrong kind would fail a step, and with it everyone else's speech."""


class _Reference(_Message):
    # An upstream server is given this in a voice's name, which may end up in a path or a URL.
    digest: str = Field(pattern=r"^[\w .]{1,128}$")
    transcript: str = Field(max_length=MAX_TRANSCRIPT_CHARS)
    language: _Language
    engine: str | None


class _Request(_Message):
    voice: str | None
    sampling: dict[str, Any]
    delivery: Delivery
    reference: _Reference | None
    language: _Language
    normalize: bool
    first_chunk_frames: int | None = Field(ge=0, le=MAX_FIRST_CHUNK_FRAMES)
    stop_token_ids: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field(max_length=MAX_STOP_TOKENS)


class Update(_Message):
    """What a client sends during an utterance."""

    pronounce: dict[_Term, _Respelling] = Field(default={}, max_length=MAX_TERMS)
    texts: list[str] = []
    end: bool = False
    played: int | None = None


def parse_status(text: str, headers: Mapping[str, str]) -> Status:
    status = _STATUS.validate_json(text)
    workers, streams = max(1, int(headers.get(WORKERS_HEADER, 1))), status.real_time_streams
    return replace(
        status,
        active_requests=int(headers.get(UTTERANCES_HEADER, status.active_requests)),
        max_concurrent=status.max_concurrent * workers,
        real_time_streams=streams and streams * workers,
    )


def dump_request(request: SpeechRequest) -> str:
    fields = asdict(replace(request, reference=None, pronounce=()))
    del fields["pronounce"]
    if request.reference:
        fields["reference"] = {k: v for k, v in vars(request.reference).items() if k != "load"}
    return json.dumps(fields)


def parse_request(text: str, load_reference: Callable[[], Awaitable[Pcm]]) -> SpeechRequest:
    try:
        fields = _Request.model_validate(json.loads(text)).model_dump()
        fields["sampling"] = Sampling(**fields["sampling"])
        if reference := fields["reference"]:
            fields["reference"] = Reference(**reference, load=load_reference)
    except MALFORMED as error:
        raise InvalidRequest(f"malformed request: {error!s:.200}") from error
    return SpeechRequest(**fields)


def dump_chunk(chunk: Chunk) -> bytes:
    tokens = chunk.input_tokens, chunk.output_tokens
    header = _CHUNK_HEADER.pack(
        chunk.sample_rate, *chunk.span, chunk.drained, chunk.piece_start, *tokens, chunk.ends_piece
    )
    return header + chunk.pcm.tobytes()


def parse_chunk(data: bytes) -> Chunk:
    rate, start, end, *rest = _CHUNK_HEADER.unpack_from(data)
    if not 0 < rate <= 384_000:
        raise ValueError("bad sample rate")
    return Chunk(
        np.frombuffer(data, np.int16, offset=_CHUNK_HEADER.size), rate, (start, end), *rest
    )


def dump_error(error: EngineError) -> str:
    fields: dict[str, Any] = {"type": "error", "code": error.code, "message": str(error)}
    if isinstance(error, InvalidRequest):
        fields["param"] = error.param
    if isinstance(error, WorkerLost):
        fields["lost"] = True
    return json.dumps(fields)


def parse_error(text: str) -> EngineError:
    fields = json.loads(text)
    if fields["code"] == InvalidRequest.code:
        return InvalidRequest(fields["message"], fields.get("param"))
    kind = WorkerLost if fields.get("lost") else _ERRORS.get(fields["code"], EngineError)
    return kind(fields["message"])
