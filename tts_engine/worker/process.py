"""A speech engine's worker process: `supervise` in the parent, and `run_worker` in the child."""

import gc
import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from sayline_core.errors import ModelError
from sayline_core.supervisor import (
    ConfigSource,
    Environ,
    Supervisor,
    supervise_process,
    worker_main,
)
from sayline_core.tasks import background
from tts_engine.client.worker_client import WorkerClient
from tts_engine.engine.backend import Backend
from tts_engine.engine.engine import Engine
from tts_engine.worker.server import TcpBind, WorkerServer
from tts_engine.worker.watchdog import Watchdog

logger = logging.getLogger(__name__)
# aiohttp would log the line of a request that it cannot parse, and that line may hold the secret.
logger.addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
)

_BACKLOG = 1024
# With hundreds of sockets open, a collection stops everything for longer than a new listener has
# audio buffered. An utterance leaves only a few objects in cycles, so collections can be this rare.
_OBJECTS_PER_COLLECTION = 200_000

EngineSupervisor = Supervisor[WorkerClient]


def supervise(
    command: Sequence[str], environ: Environ = None, config: ConfigSource = None
) -> AbstractAsyncContextManager[EngineSupervisor]:
    return supervise_process("The engine's worker", command, environ, WorkerClient, config)


def run_worker(
    load: Callable[[], Backend], socket_path: Path, tcp_bind: TcpBind | None = None
) -> int:
    # The step thread needs the GIL only to launch work, and must not wait the usual 5 ms for it.
    sys.setswitchinterval(0.0005)
    return worker_main(load, partial(_serve, socket_path, tcp_bind))


async def _serve(
    socket_path: Path, tcp_bind: TcpBind | None, backend: Backend, report_ready: Callable[[], None]
) -> None:
    """Returns if the engine has failed."""
    watchdog = Watchdog(on_gpu=backend.on_gpu)
    async with Engine(backend).running() as engine, AsyncExitStack() as stack:

        async def runner_for(app: web.Application) -> web.AppRunner:
            runner = web.AppRunner(app, access_log=None, logger=logger, shutdown_timeout=1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            return runner

        server = WorkerServer(engine, watchdog)
        private = await runner_for(server.private_app())
        await web.UnixSite(private, socket_path, backlog=_BACKLOG).start()
        if tcp_bind:
            public = await runner_for(server.public_app(tcp_bind.secret))
            try:
                await web.TCPSite(public, tcp_bind.host, tcp_bind.port, backlog=_BACKLOG).start()
            except OSError as error:
                raise ModelError(
                    f"Cannot listen on port {tcp_bind.port}: {error.strerror}."
                ) from error
        await stack.enter_async_context(background(watchdog.watch(engine), "watchdog"))
        gc.freeze()  # a full collection would otherwise walk all of torch, for about 0.1 s
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        report_ready()
        await engine.stopped.wait()
