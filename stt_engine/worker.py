"""Whisper in a process of its own: both ends of the socket.

`POST /transcribe?language=CODE` takes PCM and gives text, which with a status other than 200 is an
error's message. Closing the connection cancels.
"""

import asyncio
import faulthandler
import io
import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import aiohttp
import numpy as np
from aiohttp import web

from stt_engine.client import LONGEST_AUDIO_S, HttpTranscriber
from stt_engine.interface import SAMPLE_RATE, TranscriptionError
from stt_engine.windows import windows
from tts_engine.interface import Pcm, Unavailable
from tts_engine.worker.process import be_worker

logger = logging.getLogger(__name__)

# Calls and their voice come first, but a much higher value would starve it on a busy machine.
NICENESS = 5
_STUCK_AFTER_S = 120.0
_ANSWER_TIMEOUT_S = 5.0


class Ear(Protocol):
    def hear(self, window: Pcm, language: str | None) -> str: ...

    def close(self) -> None: ...


class WorkerTranscriber(HttpTranscriber):
    peer = "the transcriber"
    # They are served one at a time, and an answer from behind more than these is of no use.
    most_pending = 8

    def __init__(self, socket_path: Path) -> None:
        connector = aiohttp.UnixConnector(str(socket_path))
        unlimited = aiohttp.ClientTimeout()
        super().__init__(
            aiohttp.ClientSession("http://worker", connector=connector, timeout=unlimited)
        )

    async def status(self) -> None:
        try:
            async with asyncio.timeout(_ANSWER_TIMEOUT_S):
                await self._ask(np.zeros(0, np.int16), None)
        except (aiohttp.ClientError, TimeoutError, TranscriptionError) as error:
            raise Unavailable("The transcriber's worker does not answer.") from error

    async def _ask(self, pcm: Pcm, language: str | None) -> str:
        audio, params = io.BytesIO(pcm.tobytes()), {"language": language or ""}
        try:
            async with self._http.post("/transcribe", data=audio, params=params) as response:
                if response.status != 200:
                    raise TranscriptionError(await response.text())
                return await response.text()
        except aiohttp.ClientConnectorError as error:
            raise TranscriptionError(f"{self.peer} is not ready; try again soon") from error


def run_transcriber(load: Callable[[], Ear], socket_path: Path) -> int:
    os.nice(NICENESS)  # before any thread starts, since on Linux each has its own

    async def serve(ear: Ear, report_ready: Callable[[], None]) -> None:
        server = _Server(ear)
        app = web.Application(client_max_size=2 * SAMPLE_RATE * (LONGEST_AUDIO_S + 1))
        app.add_routes([web.post("/transcribe", server.transcribe)])
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, handler_cancellation=True)
        await runner.setup()
        await web.UnixSite(runner, socket_path).start()
        report_ready()
        await server.failed.wait()
        await runner.cleanup()

    return be_worker(load, serve)


class _Server:
    def __init__(self, ear: Ear) -> None:
        self.failed = asyncio.Event()
        self._ear = ear
        self._thread = ThreadPoolExecutor(1)

    async def transcribe(self, request: web.Request) -> web.Response:
        pcm = np.frombuffer(await request.read(), np.int16)
        language = request.query.get("language") or None
        text = ""
        try:
            # A window at a time, so that a long recording holds a short word up only once.
            for window in windows(pcm):
                text += await asyncio.wrap_future(self._thread.submit(self._hear, window, language))
        except TranscriptionError as error:
            return web.Response(status=400, text=str(error))
        except Exception:
            logger.exception("Transcription failed")
            self.failed.set()  # the device's state is unknown, and a new worker's is not
            return web.Response(status=500, text="the transcriber has failed")
        return web.Response(text=text.strip())

    def _hear(self, window: Pcm, language: str | None) -> str:
        # Native code cannot be interrupted, so a worker that is stuck in it exits.
        faulthandler.dump_traceback_later(_STUCK_AFTER_S, exit=True)
        try:
            return self._ear.hear(window, language)
        finally:
            faulthandler.cancel_dump_traceback_later()
