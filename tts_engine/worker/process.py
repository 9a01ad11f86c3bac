"""A speech engine's worker process: `supervise` in the parent, and `run_worker` in the child."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path

from sayline_core.supervisor import (
    ConfigSource,
    Environ,
    Supervisor,
    supervise_process,
    worker_main,
)
from tts_engine.client.worker_client import WorkerClient
from tts_engine.engine.backend import Backend
from tts_engine.worker.server import TcpBind
from tts_engine.worker.serving import serve_engine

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
    return worker_main(load, partial(serve_engine, socket_path, tcp_bind))
