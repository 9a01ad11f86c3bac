"""Whisper in a process of its own: both ends of the socket.

A request is a line of JSON with `ClipOptions`, and then PCM. The reply's headers are sent when its
wait in line is over. Its body is JSON: a `Transcription`, or an `error` and its `kind`.
Closing the connection cancels.
"""

import asyncio
import ctypes
import io
import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Protocol

import aiohttp
import numpy as np
from aiohttp import web

from sayline_core.audio.pcm import Pcm
from sayline_core.job_worker import JobClient, JobServer, run_job_worker
from stt_engine.client import HttpTranscriber, answer_timeout
from stt_engine.clips import ClipOptions
from stt_engine.interface import (
    SAMPLE_RATE,
    Busy,
    Hints,
    Refused,
    Transcription,
    TranscriptionError,
)
from stt_engine.nn.interface import Cancellation, Cancelled
from stt_engine.waiting_line import WaitingLine
from stt_engine.windows import windows

_ASK_AGAIN_S = 0.1
_MAX_SLOTS = 16
# Most turns are shorter than this. Longer ones run with fewer beside them, to bound the memory.
_SECONDS_PER_SLOT = 8
_KINDS = {kind.__name__: kind for kind in (TranscriptionError, Busy, Refused)}


class SttModel(Protocol):
    # A description of the device that the model runs on.
    setup: str
    can_speculate: bool

    def read(
        self, window: Pcm, options: ClipOptions, cancellation: Cancellation
    ) -> Transcription: ...

    def close(self) -> None: ...


class WorkerTranscriber(HttpTranscriber):
    """The line is in the worker, so that its order holds across all media processes."""

    peer = "the transcriber"
    makes_partials = True

    def __init__(self, socket_path: Path) -> None:
        self._worker = JobClient(socket_path)
        super().__init__(self._worker.http)

    async def _ask(self, pcm: Pcm, options: ClipOptions) -> Transcription:
        head = json.dumps(asdict(options)).encode()
        response = await self._begin(head + b"\n" + pcm.tobytes(), waits=options.kind == "turn")
        async with response, answer_timeout(pcm):
            reply = await response.json(content_type=None)
        if "error" in reply:
            raise _KINDS[reply["kind"]](reply["error"])
        return Transcription(**reply)

    async def _begin(self, body: bytes, *, waits: bool) -> aiohttp.ClientResponse:
        """Waits in line. The line moves, since a worker that is stuck is ended.

        A call's clip also waits for a worker that is loading, or that ends before it has begun.
        """
        while True:
            try:
                return await self._http.post("/", data=io.BytesIO(body))
            except aiohttp.ClientConnectionError as error:
                if not waits or self._worker.failed_to_load():
                    raise Busy(f"{self.peer} {self._worker.unavailable_reason()}") from error
            await asyncio.sleep(_ASK_AGAIN_S)


def run_transcriber(load: Callable[[], SttModel], socket_path: Path) -> int:
    cores = len(os.sched_getaffinity(0))
    # There are more clips under way than cores, since the decoder takes them as one batch.
    slots = min(cores + 2, _MAX_SLOTS)
    spare_slots = max(1, min(cores, slots) // 2)
    answer = partial(_answer, WaitingLine(slots, spare_slots, _SECONDS_PER_SLOT * slots))

    def load_lean() -> SttModel:
        model = load()
        _release_free_memory()  # a first start has converted the model
        return model

    return run_job_worker(load_lean, answer, socket_path, lambda model: model.setup, threads=slots)


def _release_free_memory() -> None:
    """glibc keeps what each thread has freed for that thread, so their peaks would add up."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


async def _answer(
    line: WaitingLine, server: JobServer, model: SttModel, request: web.Request
) -> web.StreamResponse:
    head, _, audio = (await request.read()).partition(b"\n")
    fields, response = json.loads(head), web.StreamResponse()
    options, cancellation = (
        ClipOptions(**fields | {"hints": Hints(**fields["hints"])}),
        Cancellation(),
    )

    def run(window: Pcm) -> Transcription | TranscriptionError:
        if len(window) > _SECONDS_PER_SLOT * SAMPLE_RATE:
            _release_free_memory()
        try:
            return model.read(window, options, cancellation)
        except Cancelled:
            return Busy("it gave way to other audio")
        except TranscriptionError as error:
            return Refused(error)

    async def read(window: Pcm) -> Transcription:
        if options.kind == "partial" and not model.can_speculate:
            raise Busy("this model is too slow for partial transcripts")
        async with line.slot(len(window) / SAMPLE_RATE, options.kind, cancellation.cancel):
            await response.prepare(request)
            job = server.start(partial(run, window))
            try:
                outcome = await asyncio.shield(job)
            except asyncio.CancelledError:
                cancellation.cancel()
                await job  # the slot is not free until the model is
                raise
        if not isinstance(outcome, Transcription):
            raise outcome or TranscriptionError("the transcriber has failed")
        return outcome

    with suppress(ConnectionError):
        try:
            # Each window waits in line, so that a short clip can get in between.
            parts = [await read(window) for window in windows(np.frombuffer(audio, np.int16))]
            joined = Transcription("".join(part.text for part in parts))
            reply = asdict(parts[0] if len(parts) == 1 else joined)
        except TranscriptionError as error:
            reply = {"error": str(error), "kind": type(error).__name__}
        await response.prepare(request)
        await response.write_eof(json.dumps(reply).encode())
    return response
