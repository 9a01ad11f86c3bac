"""Servers for tests, all on loopback."""

import asyncio
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from sayline.app.http_server import running_server
from sayline.settings.options import Settings
from tests.support.doubles import ToneBackend
from tts_engine.client.worker_client import WorkerClient
from tts_engine.engine.engine import Engine
from tts_engine.worker.server import WorkerServer

SAYLINE = [sys.executable, "-m", "sayline"]


@asynccontextmanager
async def tone_server(backend=None, agent_models=None, **settings):
    """The real server in this process, speaking in tones. Gives a client for it."""
    async with (
        Engine(backend or ToneBackend()).running() as engine,
        running_server(Settings(**{"port": 0, **settings}), engine, agent_models) as url,
        aiohttp.ClientSession(url) as http,
    ):
        yield http


@asynccontextmanager
async def worker_in_process(backend):
    """A worker's server on a socket of its own. Gives a client for it."""
    async with AsyncExitStack() as stack:
        engine = await stack.enter_async_context(Engine(backend).running())
        path = Path(stack.enter_context(TemporaryDirectory())) / "socket"
        runner = web.AppRunner(WorkerServer(engine).private_app())
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.UnixSite(runner, path).start()
        client = WorkerClient(path)
        stack.push_async_callback(client.close)
        await client.status()
        yield client


async def get(http, path):
    async with http.get(path, raise_for_status=True) as response:
        return await response.json()


async def scrape(http):
    async with http.get("/metrics", raise_for_status=True) as response:
        return await response.text()


def samples(text):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def value(http, name, *labels):
    return samples(await scrape(http)).get((f"sayline_{name}", *labels), 0)


@dataclass
class Served:
    process: subprocess.Popen
    log: Path
    url: str = ""

    def wait_for(self, pattern, timeout=240):
        deadline = time.monotonic() + timeout
        while not (found := re.search(pattern, self.log.read_text())):
            assert self.process.poll() is None, self.log.read_text()
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.02)
        return found


@contextmanager
def served(*flags, command=SAYLINE, ready=True, agent=False, **popen):
    """`sayline serve` as a user runs it. The agent's models are left out unless asked for."""
    if not agent:
        spared = {"SAYLINE_STT_MODEL": "none", "SAYLINE_LLM_MODEL": "none"}
        popen["env"] = spared | popen.get("env", dict(os.environ))
    with TemporaryDirectory() as folder, (Path(folder) / "log").open("w") as log:
        process = subprocess.Popen([*command, "serve", "--port", "0", *flags], stderr=log, **popen)
        server = Served(process, Path(log.name))
        try:
            server.url = server.wait_for(r"Listening at (\S+);").group(1)
            if ready:
                server.wait_for("Ready")
            yield server
            assert "Traceback" not in server.log.read_text(), server.log.read_text()
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(20)
            finally:
                process.kill()


def run(*args, command=SAYLINE, **options):
    return subprocess.run(
        [*command, *map(str, args)], capture_output=True, text=True, timeout=240, **options
    )


def free_ports(count, start=23000):
    """Tests that may run at the same time give different starts."""
    for first in range(start, start + 1000, count):
        probes = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(count)]
        try:
            for index, probe in enumerate(probes):
                probe.bind(("127.0.0.1", first + index))
            return range(first, first + count)
        except OSError:
            continue
        finally:
            for probe in probes:
                probe.close()
    raise AssertionError("no free ports")


async def udp_socket():
    """A socket on loopback that keeps what it gets, and never replies."""

    class Keeper(asyncio.DatagramProtocol):
        def __init__(self):
            self.got = []

        def datagram_received(self, data, addr):
            self.got.append((data, addr))

    loop = asyncio.get_running_loop()
    transport, keeper = await loop.create_datagram_endpoint(Keeper, local_addr=("127.0.0.1", 0))
    return transport, transport.get_extra_info("sockname")[1], keeper.got
