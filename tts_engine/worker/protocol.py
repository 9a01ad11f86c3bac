"""The worker's wire format.

`GET /status` gives a `Status` as JSON. `GET /speak?request=JSON` is one utterance: a refusal comes
before the upgrade (400 or 503, the reason in a header), and closing the WebSocket cancels. The
worker answers the close once the model has let go of the utterance.

Up go JSON objects with any of `texts` (a piece ends after each but the last), `end` and `played`.
Down come binary chunks, and JSON of the types `began` and `notice`, then `done` or `error`.
While an utterance waits for an engine that is at work, the type `waiting` breaks the silence.

A request names its reference without the audio. A worker that has no prompt for it yet sends the
type `reference`, and is answered with the PCM in one binary message.
"""

import json
import struct
from collections.abc import Awaitable, Callable
from dataclasses import asdict, replace

import numpy as np

from tts_engine.interface import (
    Chunk,
    InvalidRequest,
    Overloaded,
    Pcm,
    Reference,
    Sampling,
    SpeechError,
    SpeechRequest,
    Status,
    Unavailable,
    Voices,
)

ERROR_HEADER = "Sayline-Error"

# A chunk's fields in order, but for its audio, and with the span as two numbers.
_CHUNK_HEADER = struct.Struct("<7I")
_ERRORS = {kind.code: kind for kind in (Overloaded, Unavailable)}


def parse_status(text: str) -> Status:
    fields = json.loads(text)
    return Status(**fields | {"voices": Voices(**fields["voices"])})


def dump_request(request: SpeechRequest) -> str:
    fields = asdict(replace(request, reference=None))
    if request.reference:
        fields["reference"] = {k: v for k, v in vars(request.reference).items() if k != "load"}
    return json.dumps(fields)


def parse_request(text: str, load_reference: Callable[[], Awaitable[Pcm]]) -> SpeechRequest:
    try:
        fields = json.loads(text)
        fields["sampling"] = Sampling(**fields["sampling"])
        if reference := fields.get("reference"):
            fields["reference"] = Reference(**reference, load=load_reference)
        return SpeechRequest(**fields)
    except (ValueError, KeyError, TypeError) as error:
        raise InvalidRequest(f"malformed request: {error}") from error


def dump_chunk(chunk: Chunk) -> bytes:
    tokens = chunk.input_tokens, chunk.output_tokens
    header = _CHUNK_HEADER.pack(
        chunk.sample_rate, *chunk.span, chunk.drained, chunk.piece_start, *tokens
    )
    return header + chunk.pcm.tobytes()


def parse_chunk(data: bytes) -> Chunk:
    rate, start, end, drained, *rest = _CHUNK_HEADER.unpack_from(data)
    pcm = np.frombuffer(data, np.int16, offset=_CHUNK_HEADER.size)
    return Chunk(pcm, rate, (start, end), bool(drained), *rest)


def dump_error(error: SpeechError) -> str:
    about = {"param": error.param} if isinstance(error, InvalidRequest) else {}
    return json.dumps({"type": "error", "code": error.code, "message": str(error), **about})


def parse_error(text: str) -> SpeechError:
    fields = json.loads(text)
    if fields["code"] == InvalidRequest.code:
        return InvalidRequest(fields["message"], fields.get("param"))
    return _ERRORS.get(fields["code"], SpeechError)(fields["message"])
