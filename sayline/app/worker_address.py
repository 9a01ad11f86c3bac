"""Where every process of a server finds a local model's worker, and learns its state."""

import asyncio
import os
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

from sayline_core.job_worker import failure_mark
from sayline_core.supervisor import WorkerState

# An idle model is not loaded until a call asks for it.
ModelState = WorkerState | Literal["idle"]


class WorkerAddress:
    """The first media process writes the state, as empty files, and all of them read it."""

    def __init__(self, folder: Path, role: str) -> None:
        # This becomes a symbolic link to the worker's socket when the worker is first ready.
        self.socket = folder / role.split()[0]
        # A connection to this socket asks the first media process to start the worker.
        self._start_socket = self.socket.with_suffix(".start")
        self._ready_mark = self.socket.with_suffix(".ready")
        # The count is the file's length, which is read atomically and needs no room on the disk.
        self._failures = self.socket.with_suffix(".failures")

    @property
    def has_loaded(self) -> bool:
        return self.socket.is_symlink()

    @property
    def state(self) -> ModelState:
        """A model that has failed to load stays "failed" until a later attempt succeeds."""
        if self._ready_mark.exists():
            return "ready"
        if failure_mark(self.socket).exists():
            return "failed"
        return "idle" if self._start_socket.exists() else "loading"

    @property
    def failed_loads(self) -> int:
        return self._failures.stat().st_size if self._failures.exists() else 0

    def set_state(self, state: WorkerState) -> None:
        with suppress(OSError):  # the supervisor that calls this must go on
            if state == "ready":
                self._ready_mark.touch()
                failure_mark(self.socket).unlink(missing_ok=True)
            else:
                self._ready_mark.unlink(missing_ok=True)
            if state == "failed":
                failure_mark(self.socket).touch()
                self._failures.touch()
                os.truncate(self._failures, self.failed_loads + 1)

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
        self._start_socket.unlink(missing_ok=True)
