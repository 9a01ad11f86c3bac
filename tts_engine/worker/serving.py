"""Sets up a speech worker's process once its model is loaded: its engine, sockets and watchdog."""

import asyncio
import gc
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from sayline_core.errors import ModelError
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


async def serve_engine(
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
        stack.callback(asyncio.create_task(watchdog.watch(engine), name="watchdog").cancel)
        gc.freeze()  # a full collection would otherwise walk all of torch, for about 0.1 s
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        report_ready()
        await engine.stopped.wait()
