"""Workers on loopback TCP, in this process."""

from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from aiohttp.test_utils import TestServer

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
    service: WorkerServer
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
        service = WorkerServer(engine)
        server = await stack.enter_async_context(TestServer(service.public_app(secret), port=port))
        yield TcpWorker(engine, service, server)
