"""Where every process of a server finds a local model's worker, and learns its state."""

import asyncio
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

from sayline_core.job_worker import failure_mark

State = Literal["loading", "ready", "failed"]


class WorkerAddress:
    def __init__(self, folder: Path, role: str) -> None:
        # This becomes a symbolic link to the worker's socket once the worker is ready.
        self.socket = folder / role.split()[0]
        # A connection to this socket asks the first media process to start the worker.
        self._start_socket = self.socket.with_suffix(".start")

    @property
    def state(self) -> State:
        if self.socket.is_symlink():
            return "ready"
        return "failed" if failure_mark(self.socket).exists() else "loading"

    def mark_failed(self) -> None:
        failure_mark(self.socket).touch()

    async def request_start(self) -> None:
        with suppress(OSError):  # nothing listens once the start has been requested
            _, writer = await asyncio.open_unix_connection(self._start_socket)
            writer.close()

    async def wait_for_start_request(self) -> None:
        requested = asyncio.Event()

        def on_connection(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            writer.close()
            requested.set()

        with closing(await asyncio.start_unix_server(on_connection, self._start_socket)):
            await requested.wait()
