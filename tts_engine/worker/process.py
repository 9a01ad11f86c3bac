"""Both ends of a worker's life: `keep_worker` in the parent, and `be_worker` in the child.

`supervise` and `run_worker` are those two for a speech engine.

The child writes one line of JSON when it is ready, or has failed to load. It exits when its
standard input closes, so it cannot outlive its parent, however that ends.
"""

import asyncio
import gc
import json
import logging
import os
import signal
import sys
import tempfile
import threading
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from aiohttp import web

from tts_engine.backend import Backend
from tts_engine.engine import Engine
from tts_engine.interface import ModelError, Unavailable
from tts_engine.worker.client import WorkerClient
from tts_engine.worker.server import worker_app

logger = logging.getLogger(__name__)

# Long enough to download Orpheus on a slow line.
_START_TIMEOUT_S = 6 * 3600
_REPORT_MARK = b"\0sayline-worker "
_EXIT_TIMEOUT_S = 3.0
_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 30.0
# With hundreds of sockets open, a collection stops everything for longer than a new listener has
# audio in hand. An utterance leaves only a few objects in cycles, so one can be this rare.
_OBJECTS_PER_COLLECTION = 200_000


class _Client(Protocol):
    async def status(self) -> object:
        """Raises `Unavailable` unless the worker answers."""

    async def close(self) -> None: ...


class _Model(Protocol):
    def close(self) -> None: ...


_C = TypeVar("_C", bound=_Client)
_M = TypeVar("_M", bound=_Model)


class Keeper(Generic[_C]):
    """Keeps one worker running. `name` is what errors call it, at the start of a sentence."""

    def __init__(
        self, name: str, command: Sequence[str], environ: Mapping[str, str] | None, client: _C
    ) -> None:
        self._name = name
        self._environ = environ
        self._command = command
        self._started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.client = client
        self.pid: int | None = None

    async def ready(self) -> None:
        """Wait for the first start. If that fails it is not tried again: raises `ModelError`."""
        await asyncio.shield(self._started)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        pause = _FIRST_PAUSE_S
        while True:
            began = loop.time()
            try:
                problem = await self._run_once()
            except (ModelError, Unavailable, OSError) as error:
                problem = str(error)
            if not self._started.done():
                self._started.set_exception(ModelError(problem))
                return
            if loop.time() - began > 10 * _LONGEST_PAUSE_S:
                pause = _FIRST_PAUSE_S
            logger.error("%s Starting it again in %g s.", problem, pause)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_S)

    async def _run_once(self) -> str:
        process = await asyncio.create_subprocess_exec(
            *self._command, env=self._environ, stdin=PIPE, stdout=PIPE
        )
        assert process.stdin and process.stdout
        self.pid = process.pid
        try:
            try:
                report = await asyncio.wait_for(_read_report(process.stdout), _START_TIMEOUT_S)
            except TimeoutError:
                return f"{self._name} did not finish loading."
            if report is not None:
                if problem := report.get("error"):
                    raise ModelError(problem)
                await self.client.status()
                if not self._started.done():
                    self._started.set_result(None)
            return f"{self._name} {_describe_exit(await process.wait())}."
        finally:
            process.stdin.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _EXIT_TIMEOUT_S)
            if process.returncode is None:
                process.kill()
                await process.wait()


Supervisor = Keeper[WorkerClient]


async def _read_report(output: asyncio.StreamReader) -> dict[str, str] | None:
    """A wrapper script or a site hook may print before the worker has taken its output over."""
    with suppress(asyncio.IncompleteReadError):
        while True:
            try:
                await output.readuntil(_REPORT_MARK)
                return dict(json.loads(await output.readline()))
            except asyncio.LimitOverrunError as chatter:
                await output.readexactly(chatter.consumed)
    return None


def _describe_exit(code: int) -> str:
    if code == -signal.SIGKILL:
        return "was killed; the system may have run out of memory"
    return f"exited with status {code}"


@asynccontextmanager
async def keep_worker(
    name: str,
    command: Sequence[str],
    environ: Mapping[str, str] | None,
    connect: Callable[[Path], _C],
) -> AsyncIterator[Keeper[_C]]:
    """The command is given its socket's path as a last argument."""
    # The folder is private to this user, and so the socket is.
    with tempfile.TemporaryDirectory(prefix="sayline-") as folder:
        socket_path = Path(folder) / "worker"
        keeper = Keeper(name, [*command, str(socket_path)], environ, connect(socket_path))
        task = asyncio.create_task(keeper.run(), name="supervisor")
        try:
            yield keeper
        finally:
            task.cancel()
            await asyncio.wait([task])
            await keeper.client.close()


def supervise(
    command: Sequence[str], environ: Mapping[str, str] | None = None
) -> AbstractAsyncContextManager[Supervisor]:
    return keep_worker("The engine's worker", command, environ, WorkerClient)


def be_worker(
    load: Callable[[], _M], serve: Callable[[_M, Callable[[], None]], Coroutine[None, None, None]]
) -> int:
    """`serve` calls its second argument once it listens, and returns if the model has failed."""
    # Whatever a library prints must not be taken for the report.
    report_to = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    loaded: list[_M] = []
    threading.Thread(target=_exit_with_parent, args=[loaded], daemon=True).start()

    def report(**fields: str) -> None:
        os.write(report_to, _REPORT_MARK + json.dumps(fields).encode() + b"\n")

    try:
        loaded.append(load())
        asyncio.run(serve(loaded[0], report))
    except ModelError as error:
        report(error=str(error))
    finally:
        _close(loaded)
    return 1


def run_worker(load: Callable[[], Backend], socket_path: Path) -> int:
    # The step thread needs the GIL only to launch work, and must not wait the usual 5 ms for it.
    sys.setswitchinterval(0.0005)

    async def serve(backend: Backend, report_ready: Callable[[], None]) -> None:
        async with Engine(backend).running() as engine:
            runner = web.AppRunner(worker_app(engine), access_log=None, shutdown_timeout=1)
            await runner.setup()
            await web.UnixSite(runner, socket_path, backlog=1024).start()
            gc.freeze()  # a full collection would otherwise walk all of torch, for about 0.1 s
            gc.set_threshold(_OBJECTS_PER_COLLECTION)
            report_ready()
            await engine.stopped.wait()
            await runner.cleanup()

    return be_worker(load, serve)


def _exit_with_parent(loaded: list[_M]) -> None:
    os.read(sys.stdin.fileno(), 1)
    try:
        _close(loaded)
    finally:
        os._exit(0)


def _close(loaded: list[_M]) -> None:
    while loaded:
        loaded.pop().close()
