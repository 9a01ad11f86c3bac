"""The engine worker's entry point, and how one is started."""

import json
import os
import sys
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict
from functools import partial
from pathlib import Path

from sayline.engines import EngineSpec
from sayline.logs import start_logging
from tts_engine.fallbacks import Fallbacks
from tts_engine.worker.process import Supervisor, run_worker, supervise
from tts_engine.worker.server import Door

# It may hold a key, and any user of the machine can read a command line.
_SPEC_VARIABLE = "_SAYLINE_WORKER_SPEC"


def supervised_worker(
    spec: EngineSpec, environ: Mapping[str, str] | None = None, door: Door | None = None
) -> AbstractAsyncContextManager[Supervisor]:
    told = json.dumps({"engine": asdict(spec), "door": door and asdict(door)})
    environ = {**os.environ, **(environ or {}), _SPEC_VARIABLE: told}
    return supervise(module_command(spec, "sayline.worker"), environ)


def module_command(spec: EngineSpec, module: str) -> list[str]:
    """Runs a module of Sayline in the worker's environment."""
    # Import from the working directory only when that is where Sayline itself is.
    safe_path = [] if Path.cwd() == Path(__file__).parent.parent else ["-P"]
    return [spec.worker_python or sys.executable, *safe_path, "-m", module]


if __name__ == "__main__":
    start_logging()
    given = json.loads(os.environ.pop(_SPEC_VARIABLE))
    socket_path = Path(sys.argv[1])
    load = partial(EngineSpec(**given["engine"]).load, Fallbacks.of_worker(socket_path))
    sys.exit(run_worker(load, socket_path, given["door"] and Door(**given["door"])))
