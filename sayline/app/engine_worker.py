"""The engine worker's entry point, and how one is started."""

import json
import os
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from sayline.app.engine_spec import EngineSpec
from sayline_core.fallbacks import Fallbacks
from sayline_core.logs.setup import start_logging
from tts_engine.interface import Status
from tts_engine.worker.process import EngineSupervisor, run_worker, supervise
from tts_engine.worker.server import TcpBind

# It may hold a key, and any user of the machine can read a command line.
_SPEC_VARIABLE = "_SAYLINE_WORKER_SPEC"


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
    inherited = {**os.environ, **(environ or {})}

    async def variables() -> dict[str, str]:
        if leader:
            await leader.ready()
        status, settled = (leader or worker).first_status, spec
        if not spec.named and isinstance(status, Status):
            settled = replace(spec, engine=status.engine)
        told = json.dumps({"engine": asdict(settled), "tcp_bind": tcp_bind and asdict(tcp_bind)})
        return inherited | {_SPEC_VARIABLE: told}

    async with supervise(module_command(spec, "sayline.app.engine_worker"), variables) as worker:
        yield worker


def module_command(spec: EngineSpec, module: str) -> list[str]:
    """Runs a module of Sayline in the worker's environment."""
    # Import from the working directory only when that is where Sayline itself is.
    safe_path = [] if Path.cwd() == Path(__file__).parents[2] else ["-P"]
    return [spec.worker_python or sys.executable, *safe_path, "-m", module]


if __name__ == "__main__":
    start_logging()
    given = json.loads(os.environ.pop(_SPEC_VARIABLE))
    socket_path = Path(sys.argv[1])
    load = partial(EngineSpec(**given["engine"]).load, Fallbacks.of_worker(socket_path))
    sys.exit(run_worker(load, socket_path, given["tcp_bind"] and TcpBind(**given["tcp_bind"])))
