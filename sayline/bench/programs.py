"""The programs and servers that a benchmark starts, and waits for."""

import asyncio
import os
import re
import signal
import sys
from asyncio.subprocess import DEVNULL, STDOUT
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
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


@asynccontextmanager
async def listening(program: Program, stop_with: signal.Signals) -> AsyncIterator[None]:
    """Runs a server for the length of the block, which begins once its address is known."""
    await program.start()
    # Being in its own process group, the server would outlive a benchmark that `timeout` ends.
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    loop.add_signal_handler(signal.SIGTERM, task.cancel)
    try:
        await until(program.learn_address, program.log.name)
        yield
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None  # which the command line ends on without a traceback
    finally:
        await program.stop(stop_with)
        loop.remove_signal_handler(signal.SIGTERM)


@asynccontextmanager
async def running_sayline(
    options: Mapping[str, str],
) -> AsyncIterator[tuple[Program, aiohttp.ClientSession]]:
    """A real server with Piper, once it is ready. Its temporary files are beside its log."""
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())
        environ = {name: value for name, value in os.environ.items() if "SAYLINE_" not in name}
        environ["TMPDIR"] = folder
        # As variables, since any user of the machine can read a key on a command line.
        for name, value in {"engine": "piper", "data_dir": folder, **options}.items():
            environ[f"SAYLINE_{name.upper()}"] = value
        server = Program([*SAYLINE, "serve"], environ, Path(folder) / "Sayline")
        await stack.enter_async_context(listening(server, signal.SIGINT))
        headers = {"Authorization": f"Bearer {key}"} if (key := options.get("api_key")) else {}
        session = aiohttp.ClientSession(f"http://{server.address}", headers=headers)
        http = await stack.enter_async_context(session)

        async def is_ready() -> bool:
            server.check()
            with suppress(aiohttp.ClientConnectionError):  # it is stopping, and will say why
                async with http.get("/health") as response:
                    return response.ok
            return False

        await until(is_ready, "the models", timeout_s=1800)  # they may have to be downloaded
        yield server, http


def peak_mb(pid: int) -> float:
    """The most resident memory that a process has had."""
    [kib] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) * 1024 / 1e6


def reset_peak(pid: int) -> float:
    """Lowers the peak to the present size, as proc(5) describes, and gives that."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return peak_mb(pid)
