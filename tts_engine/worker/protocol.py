"""The worker's wire format.

`GET /status` gives a `Status` as JSON. `GET /speak?request=JSON` is one utterance: a refusal comes
before the upgrade (400 or 503, the reason in a header), and closing the WebSocket cancels. The
worker answers the close once the model has let go of the utterance.

Up go JSON objects with any of `text`, `end` and `played`. Down come binary chunks, and JSON of the
types `notice`, then `done` or `error`.
"""

import json
import struct
from dataclasses import asdict

import numpy as np

from tts_engine.interface import (
    Chunk,
    InvalidRequest,
    Overloaded,
    Sampling,
    SpeechError,
    SpeechRequest,
    Status,
    Unavailable,
    Voices,
)

ERROR_HEADER = "Sayline-Error"

_CHUNK_HEADER = struct.Struct("<4I")  # sample rate, span start, span end, drained
_ERRORS = {kind.code: kind for kind in (InvalidRequest, Overloaded, Unavailable)}


def parse_status(text: str) -> Status:
    fields = json.loads(text)
    return Status(**fields | {"voices": Voices(**fields["voices"])})


def dump_request(request: SpeechRequest) -> str:
    return json.dumps(asdict(request))


def parse_request(text: str) -> SpeechRequest:
    try:
        fields = json.loads(text)
        return SpeechRequest(fields["voice"], Sampling(**fields["sampling"]))
    except (ValueError, KeyError, TypeError) as error:
        raise InvalidRequest(f"malformed request: {error}") from error


def dump_chunk(chunk: Chunk) -> bytes:
    header = _CHUNK_HEADER.pack(chunk.sample_rate, *chunk.span, chunk.drained)
    return header + chunk.pcm.tobytes()


def parse_chunk(data: bytes) -> Chunk:
    rate, start, end, drained = _CHUNK_HEADER.unpack_from(data)
    pcm = np.frombuffer(data, np.int16, offset=_CHUNK_HEADER.size)
    return Chunk(pcm, rate, (start, end), bool(drained))


def dump_error(error: SpeechError) -> str:
    return json.dumps({"type": "error", "code": error.code, "message": str(error)})


def parse_error(text: str) -> SpeechError:
    fields = json.loads(text)
    return _ERRORS.get(fields["code"], SpeechError)(fields["message"])
