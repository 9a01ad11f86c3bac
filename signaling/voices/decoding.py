"""Takes the recording out of a new voice's upload. These jobs run in a helper process."""

import base64
import json
import re
from typing import BinaryIO

from sayline_core.errors import ApiError
from tts_engine.voices.recording import read_recording, refusal

AUDIO_FIELDS = ("ref_audio", "ref_audio_b64")

_MAX_FIELDS_CHARS = 2**16
_DATA_URL = re.compile(rb"\Adata:[^,]{0,200};base64,")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def decode_json(body: BinaryIO, recording: BinaryIO) -> str:
    """Writes the recording's PCM, if there is one, and returns the other fields as JSON."""
    try:
        fields = json.load(body)
        if not isinstance(fields, dict):
            raise ApiError("invalid_request", "this must be a JSON object")
        given = [
            audio for key in AUDIO_FIELDS if (audio := fields.pop(key, None)) not in (None, "")
        ]
        others = json.dumps(fields, ensure_ascii=False)
    except (ValueError, RecursionError) as error:
        raise ApiError("invalid_request", f"this is not valid JSON: {error}") from None
    if len(others) > _MAX_FIELDS_CHARS or [type(audio) for audio in given] not in ([], [str]):
        raise not_one_file()
    if given:
        recording.write(read_recording(_from_base64(given.pop().encode(errors="replace"))).data)
    return others


def decode_part(part: BinaryIO, recording: BinaryIO, *, name: str, is_file: bool) -> None:
    """Writes the PCM of a form's part, which is the file itself or its base64."""
    data = part.read()
    # Some clients give a file no name, but no audio file is all text.
    if not (name == "ref_audio" and (is_file or not data.isascii())):
        data = _from_base64(data)
    recording.write(read_recording(data).data)


def not_one_file() -> ApiError:
    return refusal("must be one file or one string of base64, and the other fields short")


def _from_base64(text: bytes) -> bytes:
    digits = _DATA_URL.sub(b"", text).translate(_FROM_URL_SAFE, b"= \t\r\n")
    try:
        return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    except ValueError:
        raise refusal("must be the file itself in base64; paths and URLs are not opened") from None
