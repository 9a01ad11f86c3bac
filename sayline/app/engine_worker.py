"""The worker process of a speech engine: how the parent starts it, and its `main`."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from sayline.app.child import child_command
from sayline.app.engine_spec import EngineSpec
from sayline_core.child_config import Config
from sayline_core.fallbacks import Fallbacks
from tts_engine.interface import Status
from tts_engine.worker.process import EngineSupervisor, run_worker, supervise
from tts_engine.worker.server import TcpBind


@asynccontextmanager
async def supervised_worker(
    spec: EngineSpec,
    environ: Mapping[str, str] | None = None,
    tcp_bind: TcpBind | None = None,
    leader: EngineSupervisor | None = None,
) -> AsyncIterator[EngineSupervisor]:
    """`auto` is settled by the first worker that is ready, so no restart changes the voices.

    With a `leader`, this worker starts once that one is ready, and runs the same engine.
    """

    async def config() -> Config:
        if leader:
            await leader.ready()
        status, settled = (leader or worker).first_status, spec
        if not spec.named and isinstance(status, Status):
            settled = replace(spec, engine=status.engine)
        return {"engine": asdict(settled), "tcp_bind": tcp_bind and asdict(tcp_bind)}

    command = child_command(__name__, spec.worker_python)
    async with supervise(command, {**os.environ, **(environ or {})}, config) as worker:
        yield worker


def main(config: Config, socket_path: Path) -> int:
    load = partial(EngineSpec(**config["engine"]).load, Fallbacks.of_worker(socket_path))
    return run_worker(load, socket_path, config["tcp_bind"] and TcpBind(**config["tcp_bind"]))
