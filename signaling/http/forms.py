"""Reads a multipart form in small steps, so that calls go on while a large file arrives."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple, cast

from aiohttp import BodyPartReader, MultipartReader, StreamReader, web
from aiohttp.http import HttpProcessingError

from sayline_core.errors import ApiError
from signaling.http.bodies import decode_text
from signaling.http.content import STEP_BYTES, body_chunks

MAX_TEXT_BYTES = 2**16

# Of boundaries, parts' headers and anything that comes before the first part.
_MAX_LINES = 2048
_MAX_LINE_BYTES = 8192
_MAX_FORM_TEXT_BYTES = 4 * MAX_TEXT_BYTES


class Part(NamedTuple):
    name: str
    data: bytearray


@asynccontextmanager
async def arriving(timeout_s: float) -> AsyncIterator[None]:
    """Turns a body that is late or malformed into an `ApiError`."""
    try:
        async with asyncio.timeout(timeout_s):
            yield
    except TimeoutError:
        raise ApiError("request_timeout", "the body did not arrive in time") from None
    except (ValueError, RuntimeError, HttpProcessingError, web.RequestPayloadError) as error:
        raise ApiError("invalid_request", f"the body cannot be read: {error}") from None


class Form:
    """Iterating gives each part's name. Use it within `arriving`."""

    def __init__(
        self, request: web.Request, max_parts: int, max_bytes: int, too_large: ApiError
    ) -> None:
        content = _Content(body_chunks(request, max_bytes, too_large))
        self._reader = MultipartReader(request.headers, cast(StreamReader, content))
        self._max_parts = max_parts
        self._parts = self._text_bytes = 0

    def __aiter__(self) -> "Form":
        return self

    async def __anext__(self) -> str:
        """Skips whatever has not been read of the part before."""
        while True:
            part = await anext(self._reader)
            self._parts += 1
            if self._parts > self._max_parts or not (
                isinstance(part, BodyPartReader) and part.name
            ):
                raise ValueError(f"a form takes at most {self._max_parts} parts, each with a name")
            self._part, self._name, self.is_file = part, part.name[:128], bool(part.filename)
            self._first = await part.read_chunk(STEP_BYTES)
            # A browser's form sends its empty inputs too.
            if self._first or not part.at_eof() or self.is_file:
                return self._name

    async def chunks(self) -> AsyncIterator[bytes]:
        """The content of the current part."""
        yield self._first
        while not self._part.at_eof():
            yield await self._part.read_chunk(STEP_BYTES)

    async def text(self, file_field: str) -> str:
        """`file_field` names the form's field for a recording, in case this part is one."""
        problem = f"must be a short text in UTF-8; a recording goes in {file_field}"
        refusal = ApiError("invalid_request", f"{self._name}: {problem}", self._name)
        data = bytearray()
        async for chunk in self.chunks():
            data += chunk
            self._text_bytes += len(chunk)
            if len(data) > MAX_TEXT_BYTES or self._text_bytes > _MAX_FORM_TEXT_BYTES:
                raise refusal
        return decode_text(data, refusal, from_file=True)


async def read_parts(
    request: web.Request, max_parts: int, max_bytes: int, too_large: ApiError
) -> list[Part]:
    """For a form that is small enough to hold in memory. Use it within `arriving`."""
    form = Form(request, max_parts, max_bytes, too_large)
    return [
        Part(name, bytearray().join([chunk async for chunk in form.chunks()]))
        async for name in form
    ]


class _Content:
    """As much of a `StreamReader` as aiohttp's multipart reader uses, over `body_chunks`."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._buffer = bytearray()
        self._has_ended = False
        self._lines = 0

    def at_eof(self) -> bool:
        return self._has_ended and not self._buffer

    def unread_data(self, data: bytes) -> None:
        self._buffer[:0] = data

    async def read(self, size: int) -> bytes:
        if not self._buffer:
            await self._fill()
        return self._take(size)

    async def readline(self, *, max_line_length: int | None = None) -> bytes:
        self._lines += 1
        await asyncio.sleep(0)
        while not (end := self._buffer.find(b"\n", 0, _MAX_LINE_BYTES) + 1):
            if self._has_ended or len(self._buffer) >= _MAX_LINE_BYTES:
                break
            await self._fill()
        line = self._take(end or len(self._buffer))
        if self._lines > _MAX_LINES or len(line) >= _MAX_LINE_BYTES:
            raise ValueError("the form's headers are too long")
        return line

    async def _fill(self) -> None:
        chunk = await anext(self._chunks, b"")
        self._buffer += chunk
        self._has_ended = not chunk

    def _take(self, size: int) -> bytes:
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data
