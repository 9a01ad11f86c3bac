"""Runs a job on an upload in a process of its own, at low priority and within limits.

A thread would compete with calls for the GIL, and a fault in FFmpeg would end them all.
"""

import asyncio
import json
import logging
import os
import pickle
import socket
import sys
from asyncio.subprocess import DEVNULL, Process
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, BinaryIO

from sayline_core.errors import ApiError
from sayline_core.offload.limit import ConcurrencyLimit
from sayline_core.tasks import background

logger = logging.getLogger(__name__)

AT_ONCE = 4
# The fork server is started by the first job, and stopped once it has had none for this long.
IDLE_S = 600.0

_EXIT_TIMEOUT_S = 1.0
_MAX_REPLY_BYTES = 2**20
# The rest of the environment may hold keys.
_INHERITED = ("PYTHON", "LD_", "LANG", "LC_")


class HelperProcesses:
    def __init__(self) -> None:
        self._limit = ConcurrencyLimit(AT_ONCE)
        self._server: tuple[Process, socket.socket] | None = None
        self._changing = asyncio.Lock()
        self._running = 0
        self._used = asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with background(self._stop_when_idle(), "idle fork server"):
                yield
        finally:
            await self._stop()

    async def run(
        self, job: Callable[..., object], files: Sequence[BinaryIO], timeout_s: float
    ) -> Any:
        """Returns `job(*files)`, by way of JSON. `job` is pickled. Cancelling kills the helper.

        Raises the job's own `ApiError`, or one that says how the helper failed.
        """
        async with self._limit.slot():
            self._running += 1
            try:
                async with asyncio.timeout(timeout_s):
                    return _result(await self._ask(pickle.dumps(job), files))
            except TimeoutError:
                logger.warning("A helper process was killed after %g s.", timeout_s)
                if self._running == 1:  # it may be the fork server that has hung
                    await self._stop()
                problem = f"the upload could not be decoded within {timeout_s:g} s"
                raise ApiError("deadline_exceeded", problem) from None
            finally:
                self._running -= 1
                self._used.set()

    async def _ask(self, job: bytes, files: Sequence[BinaryIO]) -> bytearray:
        lifeline, their_lifeline = socket.socketpair()
        replies, their_replies = socket.socketpair()
        with lifeline, replies:
            with their_lifeline, their_replies:
                given = [their_lifeline.fileno(), their_replies.fileno()]
                given += [file.fileno() for file in files]
                try:
                    socket.send_fds(await self._control(), [job], given)
                except ConnectionError:  # the fork server has died since the last job
                    await self._stop()
                    socket.send_fds(await self._control(), [job], given)
            replies.setblocking(False)
            loop, reply = asyncio.get_running_loop(), bytearray()
            while len(reply) <= _MAX_REPLY_BYTES and (data := await loop.sock_recv(replies, 2**16)):
                reply += data
            return reply

    async def _control(self) -> socket.socket:
        async with self._changing:
            self._server = self._server or await _start_fork_server()
            return self._server[1]

    async def _stop_when_idle(self) -> None:
        while True:
            self._used.clear()
            try:
                async with asyncio.timeout(IDLE_S):
                    await self._used.wait()
            except TimeoutError:
                if not self._running:
                    await self._stop()

    async def _stop(self) -> None:
        if not self._server:
            return
        (process, control), self._server = self._server, None
        control.close()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _EXIT_TIMEOUT_S)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()


async def _start_fork_server() -> tuple[Process, socket.socket]:
    environ = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
    environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    # Threads do not survive a fork.
    environ["OPENBLAS_NUM_THREADS"] = environ["OMP_NUM_THREADS"] = "1"
    command = sys.executable, "-P", "-m", "sayline_core.offload.fork_server"
    control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    control.setblocking(False)
    try:
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *command, env=environ, stdin=theirs.fileno(), stdout=DEVNULL
            )
    except BaseException:
        control.close()
        raise
    return process, control


def _result(reply: bytearray) -> Any:
    """The reply is JSON and not a pickle, since a hostile file may have taken the helper over."""
    try:
        outcome = json.loads(reply)
    except ValueError:
        outcome = {"bug": "it crashed or was killed"}
    match outcome:
        case {"result": result}:
            return result
        case {"refusal": [code, message, param]}:
            raise ApiError(code, message, param)
    logger.error("A helper process failed: %s", outcome["bug"])
    raise ApiError("internal_error", "the process that decodes the upload failed; is it damaged?")
