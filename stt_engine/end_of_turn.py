"""Smart Turn in a process of its own: its file, and both ends of the socket.

A request is PCM, and its reply a probability as JSON, or null.
"""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Protocol

import aiohttp
import numpy as np
from aiohttp import web

from sayline_core.audio.pcm import Pcm
from sayline_core.errors import ModelError
from sayline_core.hub import ModelSource
from sayline_core.job_worker import JobClient, JobServer, run_job_worker
from stt_engine.interface import SAMPLE_RATE

REPOSITORY = "pipecat-ai/smart-turn-v3"
FILE = "smart-turn-v3.2-cpu.onnx"
JUDGED_SAMPLES = 8 * SAMPLE_RATE

# With a longer wait or a longer queue, silence would end the turn before the answer came.
_TIMEOUT_S = 2.0
_MAX_PENDING = 8


class TurnModel(Protocol):
    def finished(self, pcm: Pcm) -> float: ...

    def close(self) -> None: ...


def find_model(file: str | None, *, download: bool = True) -> Path:
    if not file:
        return ModelSource(REPOSITORY, download).file(FILE)
    if not (path := Path(file).expanduser()).is_file():
        raise ModelError(f"--turn-model {file} is not a file. Give one such as {FILE}.")
    return path


class WorkerEndOfTurnDetector(JobClient):
    """When it finds no worker, this detector calls `request_start`, which must not raise."""

    def __init__(self, socket_path: Path, request_start: Callable[[], Awaitable[None]]) -> None:
        super().__init__(socket_path)
        self._request_start = request_start
        self._pending = 0

    async def finished(self, pcm: Pcm) -> float | None:
        if self._pending >= _MAX_PENDING:
            return None
        self._pending += 1
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                return await self._ask(pcm[-JUDGED_SAMPLES:].tobytes())
        except (aiohttp.ClientError, OSError):  # which includes a timeout
            return None
        finally:
            self._pending -= 1

    async def _ask(self, audio: bytes) -> float | None:
        try:
            async with self.http.post("/", data=audio, raise_for_status=True) as response:
                probability: float | None = await response.json()
                return probability
        except aiohttp.ClientConnectorError:
            await self._request_start()
            return None


def run_end_of_turn_detector(load: Callable[[], TurnModel], socket_path: Path) -> int:
    return run_job_worker(load, _answer, socket_path)


async def _answer(server: JobServer, model: TurnModel, request: web.Request) -> web.Response:
    pcm = np.frombuffer(await request.read(), np.int16)
    return web.json_response(await server.start(lambda: model.finished(pcm)))
