"""HTTP to one inference server, such as vLLM, SGLang or llama.cpp."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

import aiohttp

from sayline_core.model_server import Endpoint, Json


class RunnerEndpoint(Endpoint):
    peer = "the inference server"
    option = "--runner"

    @asynccontextmanager
    async def stream(self, route: str, body: Json) -> AsyncIterator[AsyncIterator[Json | None]]:
        """A reply's events, however long they take. The connection is open until this is left."""
        async with (
            self.request("POST", route, json=body) as response,
            aclosing(self.events(response)) as events,
        ):
            yield events

    def _root(self, path: str) -> str:
        """Some of these servers' routes are outside the API's version."""
        return path.removesuffix(self.version)

    def _connector(self) -> aiohttp.TCPConnector:
        # Closing is how a request is aborted, so each has a connection of its own.
        return aiohttp.TCPConnector(limit=0, force_close=True)
