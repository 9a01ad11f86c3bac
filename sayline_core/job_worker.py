"""A worker whose model does blocking jobs: both ends of its socket."""

import asyncio
import faulthandler
import logging
import os
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler

from sayline_core.errors import Unavailable
from sayline_core.supervisor import worker_main

logger = logging.getLogger(__name__)

# Calls and speech get the CPU first. A much higher value would starve the worker under load.
NICENESS = 5
_STUCK_AFTER_S = 120.0
_ANSWER_TIMEOUT_S = 5.0
_MAX_REQUEST_BYTES = 2**25
# A Unix socket turns away the part of a burst of connections that is over this.
_BACKLOG = 4096


class _Model(Protocol):
    def close(self) -> None: ...


_M = TypeVar("_M", bound=_Model)
_T = TypeVar("_T")


class JobClient:
    def __init__(self, socket_path: Path) -> None:
        # With a limit on connections, requests would queue here, where the worker cannot see them.
        connector = aiohttp.UnixConnector(str(socket_path), limit=0)
        unlimited = aiohttp.ClientTimeout()
        self.http = aiohttp.ClientSession("http://worker", connector=connector, timeout=unlimited)
        self._socket_path = socket_path

    async def status(self) -> str:
        """The device that the model runs on, if its worker reports one."""
        try:
            async with asyncio.timeout(_ANSWER_TIMEOUT_S), self.http.get("/") as response:
                return await response.text()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable("A model's worker does not answer.") from error

    async def close(self) -> None:
        await self.http.close()

    def failed_to_load(self) -> bool:
        return failure_mark(self._socket_path).exists()

    def unavailable_reason(self) -> str:
        """The end of an error message for when nothing listens on the worker's socket."""
        if self.failed_to_load():
            return "could not be loaded; the server's log has the cause"
        return "is not ready; try again soon"


def failure_mark(socket_path: Path) -> Path:
    """This file tells the clients in every process that the worker has failed to load."""
    return socket_path.with_suffix(".failed")


class _Watchdog:
    """Native code cannot be interrupted, so a worker that is stuck in it exits."""

    def __init__(self) -> None:
        self._deadlines: list[float] = []
        self._lock = threading.Lock()

    @contextmanager
    def watching(self) -> Iterator[None]:
        deadline = time.monotonic() + _STUCK_AFTER_S
        self._change(self._deadlines.append, deadline)
        try:
            yield
        finally:
            self._change(self._deadlines.remove, deadline)

    def _change(self, change: Callable[[float], None], deadline: float) -> None:
        with self._lock:  # a process has only one such timer
            change(deadline)
            faulthandler.cancel_dump_traceback_later()
            if self._deadlines:
                left_s = max(min(self._deadlines) - time.monotonic(), 0.001)
                faulthandler.dump_traceback_later(left_s, exit=True)


class JobServer:
    """Runs jobs on its threads. A failed job ends the worker, whose state is then unknown."""

    def __init__(self, setup: str, threads: int) -> None:
        self._setup = setup
        self._failed = asyncio.Event()
        self._threads = ThreadPoolExecutor(threads)
        self._watchdog = _Watchdog()

    async def serve(
        self, handler: Handler, socket_path: Path, report_ready: Callable[[], None]
    ) -> None:
        app = web.Application(client_max_size=_MAX_REQUEST_BYTES)
        app.router.add_get("/", self._status)
        app.router.add_post("/", handler)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, handler_cancellation=True)
        await runner.setup()
        await web.UnixSite(runner, socket_path, backlog=_BACKLOG).start()
        report_ready()
        await self._failed.wait()
        await runner.cleanup()

    def start(self, job: Callable[[], _T]) -> asyncio.Future[_T | None]:
        """The result is None if the job fails. Cancelling drops a job that has not begun."""
        loop = asyncio.get_running_loop()

        def run() -> _T | None:
            try:
                with self._watchdog.watching():
                    return job()
            except Exception:
                logger.exception("A model failed")
                loop.call_soon_threadsafe(self._failed.set)
                return None

        return asyncio.wrap_future(self._threads.submit(run))

    async def _status(self, _: web.Request) -> web.Response:
        return web.Response(text=self._setup)


def run_job_worker(
    load: Callable[[], _M],
    answer: Callable[[JobServer, _M, web.Request], Awaitable[web.StreamResponse]],
    socket_path: Path,
    setup: Callable[[_M], str] = lambda _: "",
    threads: int = 1,
) -> int:
    """`answer` takes `POST /`, and is cancelled if its client hangs up. `setup` answers `GET /`."""
    os.nice(NICENESS)  # before any thread starts, since on Linux each has its own

    async def serve(model: _M, report_ready: Callable[[], None]) -> None:
        server = JobServer(setup(model), threads)
        await server.serve(partial(answer, server, model), socket_path, report_ready)

    return worker_main(load, serve)
