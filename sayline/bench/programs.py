"""The programs and servers that a benchmark starts, and waits for."""

import asyncio
import os
import re
import signal
import sys
from asyncio.subprocess import DEVNULL, STDOUT
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from sayline.settings.options import UsageError

SAYLINE = (sys.executable, "-m", "sayline")
_TIMEOUT_S = 120.0


async def until(
    condition: Callable[[], Awaitable[object]], what: str, timeout_s: float = _TIMEOUT_S
) -> None:
    try:
        async with asyncio.timeout(timeout_s):
            while not await condition():  # noqa: ASYNC110
                await asyncio.sleep(0.05)
    except TimeoutError:
        raise UsageError(f"Gave up waiting for {what}.") from None


@asynccontextmanager
async def serving(path: str, handler: Handler) -> AsyncIterator[str]:
    """Answers POSTs to `path` on loopback, in this process, and gives the server's URL."""
    app = web.Application()
    app.router.add_post(path, handler)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


class Program:
    """A program in its own process group, so that a signal hits all of it as a crash would."""

    def __init__(self, command: Sequence[str], environ: Mapping[str, str], log: Path) -> None:
        self.log = log
        self.address = ""
        self._command = command
        self._environ = environ

    async def start(self, pass_fds: Sequence[int] = ()) -> None:
        """A program that is started again listens on the same port as before."""
        port = {"SAYLINE_PORT": self.address.partition(":")[2] or "0"}
        with self.log.open("a") as log:
            self.process = await asyncio.create_subprocess_exec(
                *self._command,
                env={**self._environ, **port},
                stdin=DEVNULL,
                stdout=log,
                stderr=STDOUT,
                pass_fds=pass_fds,
                start_new_session=True,
            )

    async def learn_address(self) -> bool:
        self.check()
        found = re.search(r"at http://([\d.]+:\d+)", self.log.read_text())
        self.address = found[1] if found else ""
        return bool(found)

    def check(self) -> None:
        if self.process.returncode is not None:
            raise UsageError(f"{self.log.name} has stopped:\n{self.log.read_text()}")

    def send(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    async def stop(self, number: signal.Signals = signal.SIGKILL) -> int:
        if self.process.returncode is None:
            self.send(number)
        return await asyncio.wait_for(self.process.wait(), _TIMEOUT_S)
