"""Whisper in a process of its own: both ends of the socket.

A request is a line of JSON with `language` and `prompt`, and then PCM. Its reply is a
`Transcription` as JSON, or with a status other than 200 an error's message. Closing the connection
cancels.
"""

import io
import json
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Protocol

import aiohttp
import numpy as np
from aiohttp import web

from sayline_core.audio.pcm import Pcm
from sayline_core.job_worker import JobClient, JobServer, run_job_worker
from stt_engine.client import HttpTranscriber
from stt_engine.interface import Busy, Refused, Transcription, TranscriptionError
from stt_engine.windows import windows


class SttModel(Protocol):
    # Where it runs, for people to read.
    setup: str

    def read(self, window: Pcm, language: str | None, prompt: str | None) -> Transcription: ...

    def close(self) -> None: ...


class WorkerTranscriber(HttpTranscriber):
    peer = "the transcriber"
    # They are served one at a time, and an answer from behind more than these is of no use.
    max_pending = 8
    max_passages = 1

    def __init__(self, socket_path: Path) -> None:
        self._worker = JobClient(socket_path)
        super().__init__(self._worker.http)

    async def status(self) -> None:
        await self._worker.status()

    async def _ask(self, pcm: Pcm, language: str | None, prompt: str | None) -> Transcription:
        head = json.dumps({"language": language or None, "prompt": prompt}).encode()
        body = io.BytesIO(head + b"\n" + pcm.tobytes())
        try:
            async with self._http.post("/", data=body) as response:
                if response.status != 200:
                    kind = Refused if response.status == 400 else TranscriptionError
                    raise kind(await response.text())
                return Transcription(**await response.json())
        except aiohttp.ClientConnectorError as error:
            raise Busy(f"{self.peer} {self._worker.absence()}") from error


def run_transcriber(load: Callable[[], SttModel], socket_path: Path) -> int:
    return run_job_worker(load, _answer, socket_path, lambda ear: ear.setup)


async def _answer(server: JobServer, ear: SttModel, request: web.Request) -> web.Response:
    head, _, audio = (await request.read()).partition(b"\n")
    fields = json.loads(head)

    def read(window: Pcm) -> Transcription | TranscriptionError:
        try:
            return ear.read(window, fields["language"], fields["prompt"])
        except TranscriptionError as error:
            return error

    readings = []
    # A window at a time, so that a long recording holds a short word up only once.
    for window in windows(np.frombuffer(audio, np.int16)):
        outcome = await server.start(partial(read, window))
        if outcome is None:
            return web.Response(status=500, text="the transcriber has failed")
        if isinstance(outcome, TranscriptionError):
            return web.Response(status=400, text=str(outcome))
        readings.append(outcome)
    joined = Transcription("".join(reading.text for reading in readings))
    return web.json_response(asdict(readings[0] if len(readings) == 1 else joined))
