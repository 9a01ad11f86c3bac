"""Reads the fields and the file of a new voice, from a form or from JSON."""

import asyncio
import binascii
import json
import re
from typing import Any

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from media_server.errors import CallError
from media_server.voices.recording import MAX_FILE_BYTES, refusal, too_large
from signaling.bodies import parse_object

_AUDIO_FIELDS = ("ref_audio", "ref_audio_b64")
# Room for the largest file in base64, broken into lines.
_MAX_BODY_BYTES = MAX_FILE_BYTES * 3 // 2
_MAX_PARTS = 32
_MAX_COMMAS = 10_000
_TIMEOUT_S = 60.0

_DATA_URL = re.compile(r"\s*data:[^,]{0,200};base64,")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_SLICE_CHARS = 2**18


async def read_upload(request: web.Request) -> tuple[dict[str, Any], bytes | None]:
    read = _read_form if request.content_type == "multipart/form-data" else _read_json
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            fields = await read(request.clone(client_max_size=_MAX_BODY_BYTES))
    except TimeoutError:
        raise CallError("request_timeout", "the body did not arrive in time") from None
    except web.HTTPRequestEntityTooLarge:
        raise too_large() from None
    except (ValueError, RuntimeError, HttpProcessingError, web.RequestPayloadError) as error:
        raise CallError("invalid_request", f"the body cannot be read: {error}") from None
    given = [audio for key in _AUDIO_FIELDS if (audio := fields.pop(key, None)) not in (None, "")]
    match given:
        case []:
            return fields, None
        case [bytes(file)]:
            return fields, file
        case [str(text)]:
            return fields, await _from_base64(text)
    raise refusal("must be one file, or one string of base64")


async def _read_json(request: web.Request) -> dict[str, Any]:
    body = await request.read()
    # One long string is parsed quickly. Millions of values would hold every call up.
    if body.count(b",") > _MAX_COMMAS:
        raise refusal("must be a string of base64, not a list of numbers")
    return parse_object(body)


async def _read_form(request: web.Request) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    parts = size = 0
    async for part in await request.multipart():
        parts += 1
        if parts > _MAX_PARTS or not isinstance(part, BodyPartReader) or not part.name:
            raise ValueError(f"a form takes at most {_MAX_PARTS} parts, each with a name")
        data = bytearray()
        while chunk := await part.read_chunk(2**16):
            data += chunk
            size += len(chunk)
            if size > _MAX_BODY_BYTES:
                raise too_large()
        if not (data or part.filename):
            continue  # a browser's form sends its empty inputs too
        if part.name in fields:
            raise CallError("invalid_request", f"{part.name}: is given twice", part.name)
        # Some clients give a file no name, but no audio file is all text.
        if part.name == "ref_audio" and (part.filename or not data.isascii()):
            fields[part.name] = bytes(data)
        else:
            fields[part.name] = _text_of(part.name, data)
    return fields


def _text_of(name: str, data: bytearray) -> str:
    """A transcript may be sent straight from a file, as an editor saved it."""
    try:
        return data.decode(json.detect_encoding(bytes(data[:4])))
    except UnicodeDecodeError:
        problem = "must be UTF-8 text; a recording goes in ref_audio"
        raise CallError("invalid_request", f"{name[:128]}: {problem}", name[:128]) from None


async def _from_base64(text: str) -> bytes:
    """In slices, since `binascii` would keep the interpreter from the calls even on a thread."""
    start = header.end() if (header := _DATA_URL.match(text)) else 0
    file, rest = bytearray(), b""
    try:
        for at in range(start, len(text), _SLICE_CHARS):
            rest += text[at : at + _SLICE_CHARS].encode().translate(_FROM_URL_SAFE, b"= \t\r\n")
            whole = len(rest) - len(rest) % 4
            file += binascii.a2b_base64(rest[:whole], strict_mode=True)
            rest = rest[whole:]
            await asyncio.sleep(0)
        file += binascii.a2b_base64(rest + b"=" * (-len(rest) % 4), strict_mode=True)
    except ValueError:
        raise refusal("must be the file itself in base64; paths and URLs are not opened") from None
    return bytes(file)
