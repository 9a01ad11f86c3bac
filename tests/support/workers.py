"""Workers on loopback TCP, in this process."""

from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from aiohttp.test_utils import TestServer

from tests.support.doubles import until
from tts_engine.client.engine_client import EngineClient
from tts_engine.client.worker_client import WorkerClient
from tts_engine.engine.engine import Engine
from tts_engine.worker.server import WorkerServer


@asynccontextmanager
async def closing(client):
    try:
        yield client
    finally:
        await client.close()


@dataclass
class TcpWorker:
    engine: Engine
    worker_server: WorkerServer
    server: TestServer

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server.port}"

    async def die(self):
        """As a killed process does: every connection drops, and no new one is taken."""
        for site in self.server.runner.sites:
            site._server.close()
        for connection in self.server.runner.server.connections:
            if connection.transport:
                connection.transport.abort()


@asynccontextmanager
async def tcp_worker(backend, secret=None, port=None):
    async with AsyncExitStack() as stack:
        engine = await stack.enter_async_context(Engine(backend).running())
        worker_server = WorkerServer(engine)
        server = await stack.enter_async_context(
            TestServer(worker_server.public_app(secret), port=port)
        )
        yield TcpWorker(engine, worker_server, server)


async def client_of(stack, *backends, extras=None, **options):
    """An `EngineClient`, and its main engine's workers. `extras` has a back end for each other."""
    engines = {"": {f"w{n}": backend for n, backend in enumerate(backends)}}
    engines |= {name: {name: backend} for name, backend in (extras or {}).items()}
    workers, clients = [], {engine: {} for engine in engines}
    for engine, named in engines.items():
        for name, backend in named.items():
            workers.append(await stack.enter_async_context(tcp_worker(backend)))
            worker_client = closing(WorkerClient(workers[-1].url))
            clients[engine][name] = await stack.enter_async_context(worker_client)
    client = await stack.enter_async_context(EngineClient(clients, **options).running())
    await until(lambda: all(c.voices.known for each in clients.values() for c in each.values()))
    return client, workers[: len(backends)]
