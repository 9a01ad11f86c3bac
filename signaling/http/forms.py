"""Reads a multipart form a slice at a time, so that calls go on while a large file arrives."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from sayline_core.errors import ApiError
from signaling.http.bodies import decode_text

MAX_TEXT_BYTES = 2**16
SLICE_BYTES = 2**17


class Part(NamedTuple):
    name: str
    is_file: bool
    data: bytearray

    def text(self, file_field: str) -> str:
        """`file_field` names the form's field for a recording, in case this part is one."""
        problem = f"must be a short text in UTF-8; a recording goes in {file_field}"
        refusal = ApiError("invalid_request", f"{self.name}: {problem}", self.name)
        if len(self.data) > MAX_TEXT_BYTES:
            raise refusal
        return decode_text(self.data, refusal, from_file=True)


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


async def read_parts(
    request: web.Request, max_parts: int, max_bytes: int, too_large: ApiError
) -> list[Part]:
    """Use it within `arriving`. `max_bytes` is for all the parts together."""
    parts: list[Part] = []
    async for part in await request.multipart():
        if len(parts) == max_parts or not isinstance(part, BodyPartReader) or not part.name:
            raise ValueError(f"a form takes at most {max_parts} parts, each with a name")
        data = await gather(part.read_chunk, max_bytes, too_large)
        parts.append(Part(part.name[:128], bool(part.filename), data))
        max_bytes -= len(data)
    # A browser's form sends its empty inputs too.
    return [part for part in parts if part.data or part.is_file]


async def gather(
    read: Callable[[int], Awaitable[bytes]], max_bytes: int, too_large: ApiError
) -> bytearray:
    data = bytearray()
    while chunk := await read(SLICE_BYTES):
        data += chunk
        if len(data) > max_bytes:
            raise too_large
    return data
