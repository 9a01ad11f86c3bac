"""Shares a load's listeners among processes, so that none is late for want of a core."""

import asyncio
import gc
import math
import multiprocessing
import signal
import time
from multiprocessing.pool import AsyncResult
from pathlib import Path
from typing import TypeVar

from sayline.bench.load import Listener, Load, run_streams
from tts_engine.client.worker_client import WorkerClient
from tts_engine.engine.backend import spare_cores

_STREAMS_PER_PROCESS = 128
_POLL_S = 0.05
_LEAD_IN_S = 0.1
_GRACE_S = 120

_T = TypeVar("_T")


class Audience:
    """The processes that play the listeners. They start early, to be ready for the first load."""

    def __init__(self, socket_path: Path, max_streams: int) -> None:
        self._socket_path = socket_path
        # The worker takes two cores: one for its sockets and one for its steps.
        cores = max(1, spare_cores() - 1)
        self._processes = min(math.ceil(max_streams / _STREAMS_PER_PROCESS), cores)
        self._pool = multiprocessing.get_context("spawn").Pool(self._processes, _prepare)

    def __enter__(self) -> "Audience":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.terminate()

    async def listen(self, streams: int, seconds: float) -> list[Listener]:
        await _finish(self._pool.apply_async(int), 0)  # at least one process is up
        load = Load(streams, seconds, time.monotonic() + _LEAD_IN_S)
        shares = [range(first, streams, self._processes) for first in range(self._processes)]
        jobs = [(self._socket_path, load, share) for share in shares]
        heard = await _finish(self._pool.starmap_async(_listen, jobs, chunksize=1), seconds)
        return [listener for share in heard for listener in share]


async def _finish(result: "AsyncResult[_T]", expected_s: float) -> _T:
    async with asyncio.timeout(expected_s + _GRACE_S):
        while not result.ready():  # noqa: ASYNC110
            await asyncio.sleep(_POLL_S)
    return result.get()


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    gc.disable()  # a pause to collect would count against the engine


def _listen(socket_path: Path, load: Load, streams: range) -> list[Listener]:
    async def run() -> list[Listener]:
        client = WorkerClient(socket_path)
        try:
            return await run_streams(client, load, streams)
        finally:
            await client.close()

    listeners = asyncio.run(run())
    gc.collect()
    return listeners
