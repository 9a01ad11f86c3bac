"""Workers and media nodes behind HAProxy, started as an operator would, all on loopback."""

import os
import re
import secrets
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from sayline.bench.fleet.tones import tone_server
from sayline.bench.programs import SAYLINE, Program, until

WORKERS = 3
SLOTS = 2
_TIMEOUT_S = 120.0


@dataclass
class Cluster:
    workers: list[Program]
    nodes: list[Program]
    haproxy: Program
    # A session with HAProxy's port for clients, which sends the API key.
    http: aiohttp.ClientSession
    # The workers' secret.
    secret: str

    async def stats(self) -> dict[str, int]:
        async with self.http.get("/v1/stats", raise_for_status=True) as response:
            return dict(await response.json())

    async def slots_used(self) -> list[int]:
        """The counts come from the workers themselves, and not from HAProxy."""
        used = []
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT_S)) as http:
            for worker in self.workers:
                async with http.get(f"http://{worker.address}/metrics") as response:
                    text = await response.text()
                figure = re.search(r"(?m)^sayline_engine_seats_used (\d+)", text)
                used.append(int(figure[1]) if figure else 0)
        return used

    async def busiest(self) -> tuple[Program, int]:
        used = await self.slots_used()
        return self.workers[used.index(max(used))], max(used)

    async def settle(self, *, idle: bool = True) -> None:
        async def is_whole() -> bool:
            for program in (*self.workers, *self.nodes, self.haproxy):
                program.check()
            try:
                # The workers first: HAProxy may not yet have missed one that is still loading.
                used = await self.slots_used()
                is_up = (await self.stats())["max_concurrent"] == WORKERS * SLOTS
            except aiohttp.ClientError:
                return False
            return is_up and not (idle and any(used))

        await until(is_whole, "every worker to be up")


@asynccontextmanager
async def running_cluster(config: Path, nodes: int = 1) -> AsyncIterator[Cluster]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="sayline-")))
        key, secret = secrets.token_hex(16), secrets.token_hex(16)
        tones = await stack.enter_async_context(tone_server())
        public, private = (
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)
        )
        url, worker_url = (f"http://127.0.0.1:{s.getsockname()[1]}" for s in (public, private))
        ours = ("SAYLINE_", "MEDIA_", "WORKER_", "TLS_PEM")
        environ = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        # Programs that are killed cannot clear their sockets away.
        environ |= {"TMPDIR": str(folder), "SAYLINE_DATA_DIR": str(folder / "data")}
        environ |= {"SAYLINE_WORKER_SECRET": secret, "SAYLINE_API_KEY": key}

        async def started(
            name: str, *command: str, pass_fds: Sequence[int] = (), **variables: str
        ) -> Program:
            program = Program(command, environ | variables, folder / name)
            await program.start(pass_fds)
            stack.push_async_callback(program.stop)
            return program

        engine = f"--engine openai --engine-url {tones} --engine-voices tones --max-streams {SLOTS}"
        workers = [
            await started(f"worker-{n}", *SAYLINE, "worker", *engine.split())
            for n in range(WORKERS)
        ]
        serve = f"serve --worker {worker_url} --stt-model none --llm-model none --vad webrtc"
        names = [f"media-{n}" for n in range(nodes)]
        media = [
            await started(name, *SAYLINE, *serve.split(), "--node-name", name) for name in names
        ]
        places = {
            "MEDIA_LISTEN": f"fd@{public.fileno()}",
            "WORKER_LISTEN": f"fd@{private.fileno()}",
        }
        for program in (*workers, *media):
            await until(program.learn_address, f"{program.log.name} to start")
            places[program.log.name.upper().replace("-", "_")] = program.address
        sockets = public.fileno(), private.fileno()
        haproxy = await started("haproxy", "haproxy", "-f", str(config), pass_fds=sockets, **places)

        http = aiohttp.ClientSession(
            url,
            headers={"Authorization": f"Bearer {key}"},
            timeout=aiohttp.ClientTimeout(_TIMEOUT_S),
        )
        cluster = Cluster(workers, media, haproxy, await stack.enter_async_context(http), secret)
        await cluster.settle()
        yield cluster
