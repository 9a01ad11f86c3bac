"""Reads a request's body in small steps, and inflates it if it is compressed.

aiohttp's own inflating is turned off. It would also inflate a body that nobody reads, such as that
of a refused request, and it does not let calls run between its steps.
"""

import asyncio
import zlib
from collections.abc import AsyncGenerator
from contextlib import suppress

from aiohttp import hdrs, web
from aiohttp.compression_utils import (
    HAS_BROTLI,
    HAS_ZSTD,
    BrotliDecompressor,
    ZLibDecompressor,
    ZSTDDecompressor,
)
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from sayline_core.errors import ApiError

STEP_BYTES = 2**16
# Compressed data can be costly and yet give nothing, as thousands of empty gzip members do.
_COMPRESSED_STEP_BYTES = 2**12
_DISCARD_TIMEOUT_S = 10.0

# The buffer's size also sets how many HTTP chunks aiohttp parses in one go.
HANDLER_ARGS = {"auto_decompress": False, "read_bufsize": STEP_BYTES}

_Decompressor = ZLibDecompressor | BrotliDecompressor | ZSTDDecompressor


async def body_chunks(
    request: web.Request, max_bytes: int, too_large: Exception
) -> AsyncGenerator[bytes, None]:
    """`max_bytes` limits the body both as it is sent and once it is inflated."""
    encoding = request.headers.get(hdrs.CONTENT_ENCODING, "").lower()
    is_compressed = encoding in ("gzip", "deflate", "br", "zstd")
    step = _COMPRESSED_STEP_BYTES if is_compressed else STEP_BYTES
    decompressor, received, inflated = None, 0, 0
    async for data in _as_sent(request, step):
        if (received := received + len(data)) > max_bytes:
            raise too_large
        if is_compressed:
            decompressor = decompressor or _decompressor(encoding, data)
        while True:
            chunk = _inflate(decompressor, data) if decompressor else data
            if (inflated := inflated + len(chunk)) > max_bytes:
                raise too_large
            if chunk:
                yield chunk
            if not (decompressor and decompressor.data_available):
                break
            data = b""
            await asyncio.sleep(0)


@web.middleware
async def discard_unread(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Replies, and then skips the rest of a chunked body, which may have a chunk for each byte.

    aiohttp would skip it too, but without letting calls run.
    """
    response = await handler(request)
    if hdrs.TRANSFER_ENCODING in request.headers and not request.content.is_eof():
        with suppress(OSError, RuntimeError, HttpProcessingError, web.RequestPayloadError):
            async with asyncio.timeout(_DISCARD_TIMEOUT_S):
                await response.prepare(request)
                await response.write_eof()
                async for _ in _as_sent(request, STEP_BYTES):
                    pass
        if not request.content.is_eof():
            request.protocol.force_close()
    return response


async def _as_sent(request: web.Request, step: int) -> AsyncGenerator[bytes, None]:
    while data := await request.content.readany():
        for start in range(0, len(data), step):
            yield data[start : start + step]
            await asyncio.sleep(0)  # reading what has already arrived does not let calls run


def _decompressor(encoding: str, start: bytes) -> _Decompressor:
    if encoding in ("gzip", "deflate"):
        # Many clients send deflate without the header of RFC 1950.
        is_raw = encoding == "deflate" and start[0] & 0xF != zlib.DEFLATED
        return ZLibDecompressor(encoding, suppress_deflate_header=is_raw)
    if encoding == "br" and HAS_BROTLI:
        return BrotliDecompressor()
    if encoding == "zstd" and HAS_ZSTD:
        return ZSTDDecompressor()
    raise ApiError("unsupported_media_type", "Content-Encoding must be gzip or deflate")


def _inflate(decompressor: _Decompressor, data: bytes) -> bytes:
    try:
        return decompressor.decompress_sync(data, STEP_BYTES)
    except Exception:  # the libraries' errors share no other base
        raise ApiError("invalid_request", "the body could not be decoded") from None
