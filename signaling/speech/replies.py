"""Answers over HTTP: with a stream, with server-sent events, or with a whole file."""

import asyncio
import base64
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from tempfile import TemporaryFile
from typing import IO

from aiohttp import web

from sayline_core.errors import ApiError
from signaling.http.bodies import EVENTS
from signaling.http.connections import break_off, limit_unsent, on_disconnect
from signaling.http.errors import error_reply
from signaling.http.streaming import STREAM_HEADERS, fail_stream, server_sent_event, write
from signaling.speech.synthesis import Synthesis

logger = logging.getLogger(__name__)

_BLOCK_BYTES = 256 * 1024


async def reply(
    request: web.Request,
    synthesis: Synthesis,
    content_type: str | None = None,
    refuse: Callable[[ApiError], web.Response] = error_reply,
) -> web.StreamResponse:
    """The 200 waits for the first audio, so that what fails before then gets a true status."""
    job = synthesis.job
    usual_type = "audio/mpeg" if job.format == "mp3" else f"audio/{job.format}"
    response = web.StreamResponse(
        headers={
            "Content-Type": content_type or usual_type,
            **STREAM_HEADERS,
            "X-Request-ID": synthesis.record.id,
            "X-Sample-Rate": str(job.sample_rate),
            "X-Channels": "1",
            "X-Bit-Depth": "16",
        }
    )
    send = _send_file if job.speech.delivery == "file" else _send_stream
    limit_unsent(request)
    try:
        with on_disconnect(request, lambda: synthesis.cancel("disconnected")):
            await send(request, response, synthesis)
        async with synthesis.timeout():
            await response.prepare(request)
            await response.write_eof()
    except ApiError as error:
        synthesis.end(error)
        if not response.prepared:
            refusal = refuse(error)
            refusal.headers["X-Request-ID"] = synthesis.record.id
            return refusal
        await fail_stream(request, response, error)
    except OSError:  # which includes a timeout
        break_off(request)
    finally:
        synthesis.cancel()
    return response


async def _send_stream(
    request: web.Request, response: web.StreamResponse, synthesis: Synthesis
) -> None:
    send = partial(write, request, response)
    if response.content_type != EVENTS:
        await synthesis.stream(send)
        return

    async def send_delta(audio: bytes) -> None:
        await send(server_sent_event("speech.audio.delta", audio=base64.b64encode(audio).decode()))

    await synthesis.stream(send_delta)
    async with synthesis.timeout():
        await send(server_sent_event("speech.audio.done", usage=synthesis.record.usage))


async def _send_file(
    request: web.Request, response: web.StreamResponse, synthesis: Synthesis
) -> None:
    # Two hours of speech are 350 MB, so it waits on disk.
    file = await asyncio.to_thread(_open_spool)
    try:
        await synthesis.save(file)
        response.content_length = os.fstat(file.fileno()).st_size
        response.headers["X-Generation-Time"] = f"{synthesis.record.elapsed_s:.3f}"
        async with synthesis.timeout():
            await response.prepare(request)
            for offset in range(0, response.content_length, _BLOCK_BYTES):
                block = await asyncio.to_thread(os.pread, file.fileno(), _BLOCK_BYTES, offset)
                await response.write(block)
    finally:
        with suppress(OSError):  # a full disk fails again here, and has been reported
            await asyncio.to_thread(file.close)


def _open_spool() -> IO[bytes]:
    try:
        return TemporaryFile()
    except OSError as error:
        logger.error("Cannot make a temporary file: %s", error)
        raise ApiError("storage_failed", "the server cannot store the audio") from error
