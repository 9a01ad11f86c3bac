"""Reads the fields and the file of a new voice, from a form or from JSON.

Python's parsers hold the interpreter until they finish, even on a thread, and calls would hear
that. So a file is never given to one whole.
"""

import asyncio
import binascii
import json
import re
from typing import Any

from aiohttp import web

from sayline_core.errors import ApiError
from signaling.http.bodies import parse_object
from signaling.http.forms import MAX_TEXT_BYTES, SLICE_BYTES, arriving, gather, read_parts
from tts_engine.voices.recording import MAX_FILE_BYTES, refusal, too_large

# Room for the largest file in base64, with escapes and line breaks.
_MAX_BODY_BYTES = MAX_FILE_BYTES * 5 // 3
_MAX_PARTS = 32
_TIMEOUT_S = 60.0

_AUDIO_FIELDS = ("ref_audio", "ref_audio_b64")
_AUDIO_STRING = re.compile(rb'"(ref_audio(?:_b64)?)"\s*:\s*"(?!")')
_DATA_URL = re.compile(rb"data:[^,]{0,200};base64,")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_MAX_ESCAPE = len(r"\u002B")


async def read_upload(request: web.Request) -> tuple[dict[str, Any], bytes | None]:
    read = _read_form if request.content_type == "multipart/form-data" else _read_json
    async with arriving(_TIMEOUT_S):
        fields = await read(request)
    match [audio for key in _AUDIO_FIELDS if (audio := fields.pop(key, None)) not in (None, "")]:
        case []:
            return fields, None
        case [bytearray(file)]:
            return fields, bytes(file)
    raise _not_one_file()


async def _read_json(request: web.Request) -> dict[str, Any]:
    body = await gather(request.content.read, _MAX_BODY_BYTES, too_large())
    found = _AUDIO_STRING.search(body, 0, MAX_TEXT_BYTES)
    start = found.end() if found else 0
    end = max(start, body.find(b'"', start)) if found else 0
    if len(body) - (end - start) > MAX_TEXT_BYTES:
        raise _not_one_file()
    fields = parse_object(bytes(body[:start] + body[end:]))
    if found:
        fields[found[1].decode()] = await _from_base64(memoryview(body)[start:end])
    return fields


async def _read_form(request: web.Request) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for part in await read_parts(request, _MAX_PARTS, _MAX_BODY_BYTES, too_large()):
        name, is_file, data = part
        if name in fields:
            raise ApiError("invalid_request", f"{name}: is given twice", name)
        if name not in _AUDIO_FIELDS:
            fields[name] = part.text("ref_audio")
        # Some clients give a file no name, but no audio file is all text.
        elif name == "ref_audio" and (is_file or not data.isascii()):
            fields[name] = data
        else:
            fields[name] = await _from_base64(memoryview(data))
    return fields


async def _from_base64(text: memoryview) -> bytearray:
    """`text` is as it stands between JSON's quotes, where PHP escapes `/`, and .NET `+`."""
    if header := _DATA_URL.match(text):
        text = text[header.end() :]
    file, rest = bytearray(), b""
    try:
        while text:
            piece = bytes(text[:SLICE_BYTES])
            if len(piece) < len(text) and (cut := piece.rfind(b"\\", -_MAX_ESCAPE)) > 0:
                piece = piece[:cut]
            text = text[len(piece) :]
            digits = json.loads(b'"%s"' % piece, strict=False).encode()
            rest += digits.translate(_FROM_URL_SAFE, b"= \t\r\n")
            whole = len(rest) - len(rest) % 4
            file += binascii.a2b_base64(rest[:whole], strict_mode=True)
            rest = rest[whole:]
            await asyncio.sleep(0)
        file += binascii.a2b_base64(rest + b"=" * (-len(rest) % 4), strict_mode=True)
    except ValueError:
        raise refusal("must be the file itself in base64; paths and URLs are not opened") from None
    return file


def _not_one_file() -> ApiError:
    return refusal("must be one file or one string of base64, and the other fields short")
