"""The media processes after the first: how it keeps them, and their entry point.

They share its port and its workers. Like those, they end when it does.
"""

import asyncio
import gc
import pickle
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from sayline.app.agent_models import AgentModels, connected_agent_models
from sayline.app.engine_spec import EngineSpec
from sayline.app.engine_worker import module_command
from sayline.app.http_server import running_server
from sayline.app.process_context import ProcessContext
from sayline.app.speech_engines import Addresses, Engines, connected_engines
from sayline.settings.options import Settings, UsageError
from sayline_core.errors import ModelError, Unavailable
from sayline_core.logs.setup import start_logging
from sayline_core.shared_counters import CALLS, WORKING
from sayline_core.supervisor import Supervisor, worker_main

# In the node's private folder, as the settings hold keys.
_BRIEF_FILE = "brief"
_CLOSE_TIMEOUT_S = 2.5


@dataclass(frozen=True)
class _ChildConfig:
    settings: Settings
    engines: Addresses
    agent_models: dict[str, str]
    listener_fd: int


class _Probe:
    """Any answer will do: whether the engines are up is no matter of this process's."""

    def __init__(self, path: Path) -> None:
        self._session = aiohttp.ClientSession(connector=aiohttp.UnixConnector(str(path)))

    async def status(self) -> None:
        try:
            async with self._session.options("http://localhost/health"):
                pass
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable("A media process does not answer.") from error

    async def close(self) -> None:
        await self._session.close()


class _MediaSupervisor(Supervisor[_Probe]):
    def __init__(self, place: ProcessContext, index: int) -> None:
        command = [*module_command(EngineSpec(), __name__), str(place.folder), str(index)]
        probe, shared = _Probe(place.sockets[index]), [place.listener.fileno()]
        super().__init__(f"Media process {index}", command, None, probe, pass_fds=shared)
        self._place, self._index = place, index

    async def _run_once(self) -> str:
        try:
            return await super()._run_once()
        finally:  # its calls have gone with it, and must not count against the node's limit
            for column in (CALLS, WORKING):
                self._place.counters.set(column, 0, self._index)


@asynccontextmanager
async def other_processes(
    settings: Settings, place: ProcessContext, engines: Engines, agent_models: AgentModels
) -> AsyncIterator[list[Supervisor[_Probe]]]:
    supervisors: list[Supervisor[_Probe]] = [
        _MediaSupervisor(place, i) for i in range(1, settings.processes)
    ]
    if supervisors:
        brief = _ChildConfig(
            settings, engines.addresses(), agent_models.addresses(), place.listener.fileno()
        )
        await asyncio.to_thread((place.folder / _BRIEF_FILE).write_bytes, pickle.dumps(vars(brief)))
    tasks = [
        asyncio.create_task(supervisor.run(), name="media process") for supervisor in supervisors
    ]
    try:
        yield supervisors
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.gather(*(supervisor.client.close() for supervisor in supervisors))


class _Process:
    def __init__(self, folder: Path, index: int) -> None:
        self._brief = brief = _ChildConfig(**pickle.loads((folder / _BRIEF_FILE).read_bytes()))
        listener = socket.socket(fileno=brief.listener_fd)
        self._place = ProcessContext.of(brief.settings, listener, folder, index)
        self._serving: asyncio.Task[None] | None = None

    async def serve(self, report_ready: Callable[[], None]) -> None:
        self._serving = asyncio.create_task(self._listen(report_ready))
        try:
            await self._serving
        except UsageError as error:
            raise ModelError(str(error)) from error
        except asyncio.CancelledError:
            await asyncio.sleep(_CLOSE_TIMEOUT_S)  # `close` is waiting on this loop, and then exits

    def close(self) -> None:
        """From another thread, once the parent has let go. The callers are told."""
        if (serving := self._serving) and not serving.done():

            async def stop() -> None:
                serving.cancel()
                await asyncio.wait([serving])

            with suppress(TimeoutError):
                stopping = asyncio.run_coroutine_threadsafe(stop(), serving.get_loop())
                stopping.result(_CLOSE_TIMEOUT_S)

    async def _listen(self, report_ready: Callable[[], None]) -> None:
        brief, settings = self._brief, self._brief.settings
        async with (
            connected_engines(brief.engines, settings) as engines,
            connected_agent_models(brief.agent_models, settings) as agent_models,
            running_server(settings, engines.synthesizer, agent_models, self._place),
        ):
            gc.freeze()
            await engines.ready()
            report_ready()
            await asyncio.Event().wait()


if __name__ == "__main__":
    start_logging()
    sys.exit(worker_main(lambda: _Process(Path(sys.argv[1]), int(sys.argv[2])), _Process.serve))
