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
    # A description of the device that the model runs on.
    setup: str

    def read(self, window: Pcm, language: str | None, prompt: str | None) -> Transcription: ...

    def close(self) -> None: ...


class WorkerTranscriber(HttpTranscriber):
    peer = "the transcriber"
    # Requests are served one at a time, so a longer queue would answer too late to be useful.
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
            raise Busy(f"{self.peer} {self._worker.unavailable_reason()}") from error


def run_transcriber(load: Callable[[], SttModel], socket_path: Path) -> int:
    return run_job_worker(load, _answer, socket_path, lambda model: model.setup)


async def _answer(server: JobServer, model: SttModel, request: web.Request) -> web.Response:
    head, _, audio = (await request.read()).partition(b"\n")
    fields = json.loads(head)

    def read(window: Pcm) -> Transcription | TranscriptionError:
        try:
            return model.read(window, fields["language"], fields["prompt"])
        except TranscriptionError as error:
            return error

    parts = []
    # Each window is its own job, so that a short request waits for at most one window of a long
    # recording.
    for window in windows(np.frombuffer(audio, np.int16)):
        outcome = await server.start(partial(read, window))
        if outcome is None:
            return web.Response(status=500, text="the transcriber has failed")
        if isinstance(outcome, TranscriptionError):
            return web.Response(status=400, text=str(outcome))
        parts.append(outcome)
    joined = Transcription("".join(part.text for part in parts))
    return web.json_response(asdict(parts[0] if len(parts) == 1 else joined))
