"""Parses a client's JSON without holding up the calls, however large it is.

The parser keeps the event loop until it is done. So a large event is first scanned a slice at a
time, which takes its audio out and checks that the rest is small enough to parse.
"""

import asyncio
import re
from collections import deque
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic_core import from_json

from media_server.agent.history import new_id
from sayline_core.errors import ApiError
from signaling.http.bodies import parse_object
from signaling.realtime.fields import Json
from signaling.realtime.large_messages import ClientMessage

# The most that an event may hold besides audio: in all, outside its strings, and in values.
MAX_TEXT_BYTES, _MAX_SYNTAX_BYTES, _MAX_VALUES = 2 * 2**20, 2**18, 20_000
_SLICE_BYTES = 2**14
# Audio that is shorter than this stays where it is.
_LONG_AUDIO_BYTES = 4096
_AUDIO_TYPES = ("input_audio_buffer.append", "input_audio", "output_audio", "audio")
# Stops at a string's closing quote, or before an escape that the slice cuts in two.
_STRING_BODY = re.compile(rb'(?:[^"\\]++|\\u....|\\[^u])*+', re.DOTALL)


@dataclass
class LongAudio:
    """A string of base64, in slices that are never joined."""

    slices: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return sum(map(len, self.slices))


async def parse_json(message: ClientMessage) -> Json:
    """The value of an `audio` field may be a `LongAudio`, in place of a string."""
    if not isinstance(message, deque):
        data = message.encode() if isinstance(message, str) else message
        if len(data) <= _SLICE_BYTES:
            return _parse(data)
        message = deque([data])
    scanner = _Scanner()
    while message:
        piece = message.popleft()
        for start in range(0, len(piece), _SLICE_BYTES):
            scanner.feed(piece[start : start + _SLICE_BYTES])
            await asyncio.sleep(0)
    fields = scanner.finish()
    await asyncio.sleep(0)
    return fields


def _parse(data: bytes) -> Json:
    return parse_object(data, "invalid_json", partial(from_json, allow_inf_nan=False))


class _Scanner:
    """Tells strings from what lies between them, and leaves all other checks to the parser."""

    def __init__(self) -> None:
        # The event so far, with a placeholder for each long audio.
        self._text = bytearray()
        self._audio: dict[str, LongAudio] = {}
        self._cut_escape = b""
        self._syntax_bytes = self._values = 0
        # Where in `_text` the present string's body starts, or None between strings.
        self._string_at: int | None = None
        self._is_audio = False
        self._long_audio: LongAudio | None = None
        # Where the latest string ends, if that string is "audio".
        self._audio_key_end: int | None = None

    def feed(self, data: bytes) -> None:
        data, self._cut_escape, at = self._cut_escape + data, b"", 0
        while at < len(data):
            if self._string_at is None:
                at = self._read_syntax(data, at)
            else:
                at = self._read_string(data, at, self._string_at)
        if self._values > _MAX_VALUES or self._syntax_bytes > _MAX_SYNTAX_BYTES:
            raise ApiError("invalid_json", "this holds too many values")
        if len(self._text) > MAX_TEXT_BYTES:
            problem = f"an event takes at most {MAX_TEXT_BYTES} bytes besides its audio"
            raise ApiError("invalid_value", problem)

    def finish(self) -> Json:
        fields = _parse(bytes(self._text))
        if self._audio:
            self._put_audio_back(fields)
        return fields

    def _read_syntax(self, data: bytes, at: int) -> int:
        quote = data.find(b'"', at)
        syntax = data[at:] if quote < 0 else data[at:quote]
        self._text += syntax
        self._syntax_bytes += len(syntax) + 1
        self._values += len(syntax) - len(syntax.translate(None, b",[{"))
        if quote < 0:
            return len(data)
        key_end = self._audio_key_end
        self._is_audio = key_end is not None and self._text[key_end:].strip() == b":"
        self._text += b'"'
        self._string_at = len(self._text)
        return quote + 1

    def _read_string(self, data: bytes, at: int, string_at: int) -> int:
        body = _STRING_BODY.match(data, at)
        assert body
        self._text += body[0]
        if self._is_audio and len(self._text) - string_at >= _LONG_AUDIO_BYTES:
            self._long_audio = self._long_audio if self._long_audio is not None else LongAudio()
        if self._long_audio is not None:
            self._long_audio.slices.append(_unescape(self._text[string_at:]))
            del self._text[string_at:]
        if not data.startswith(b'"', body.end()):
            self._cut_escape = data[body.end() :]
            return len(data)
        if self._long_audio is not None:
            self._audio[placeholder := new_id("audio")] = self._long_audio
            self._text += placeholder.encode()
        is_audio_key = self._text.endswith(b'"audio')
        self._text += b'"'
        self._audio_key_end = len(self._text) if is_audio_key else None
        self._string_at = self._long_audio = None
        return body.end() + 1

    def _put_audio_back(self, value: Any) -> None:
        if isinstance(value, dict):
            if isinstance(placeholder := value.get("audio"), str) and placeholder in self._audio:
                if value.get("type") not in _AUDIO_TYPES:
                    raise ApiError("invalid_value", "audio: does not belong here", "audio")
                value["audio"] = self._audio[placeholder]
            value = list(value.values())
        for each in value:
            if isinstance(each, dict | list):
                self._put_audio_back(each)


def _unescape(body: bytearray) -> str:
    """Some encoders escape the `/`, `+` and `=` of base64."""
    try:
        text: str = from_json(b'"' + body + b'"', cache_strings=False)
    except ValueError:
        raise ApiError("invalid_value", "audio: must be base64", "audio") from None
    return text
