"""HTTP to one chat server."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import aiohttp

from sayline_core.errors import EngineError, InvalidRequest
from sayline_core.model_server import Endpoint, Json, read_body

_LAST_BYTES_S = 0.1


class ChatEndpoint(Endpoint):
    peer = "the chat server"
    option = "--llm"
    route = "/chat/completions"
    takes_query = True  # Azure's URLs give the API's version there

    async def complete(self, body: Json) -> AsyncGenerator[Json | None, None]:
        """A completion's chunks, and None if the server marks their end. Closing hangs up."""
        async with self.request("POST", self.route, json=body) as response:
            if response.content_type == "application/json":  # the server does not stream
                yield self._event(await read_body(response))
                yield None
            else:
                async with aclosing(self.events(response)) as chunks:
                    async for chunk in chunks:
                        yield chunk
                await _read_out(response)

    def _refusal(self, status: int | None, body: bytes) -> EngineError:
        error = super()._refusal(status, body)
        return InvalidRequest(str(error)) if status in (400, 404, 422) else error


async def _read_out(response: aiohttp.ClientResponse) -> None:
    """A connection is only used again once its last reply has been read to the end."""
    with suppress(TimeoutError, aiohttp.ClientError):
        async with asyncio.timeout(_LAST_BYTES_S):
            while await response.content.readany():
                pass
