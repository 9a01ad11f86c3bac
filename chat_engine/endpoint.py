"""HTTP to one chat server. No error names its address or its key."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import suppress

import aiohttp

from sayline_core.errors import EngineError, InvalidRequest
from sayline_core.model_server import Endpoint, Json

_ROUTE = "/chat/completions"
_MAX_LINE = 2**20
# Longer than most turns, so that a reply seldom waits for a handshake.
_KEEP_ALIVE_S = 60.0
_LAST_BYTES_S = 0.1


class ChatEndpoint(Endpoint):
    """The URL may stop at the host or at the API's version, or go on to the route."""

    peer = "the chat server"
    option = "--llm"

    async def complete(self, body: Json) -> AsyncGenerator[Json | None, None]:
        """A completion's chunks, and None if the server marks their end. Closing hangs up."""
        async with self.request("POST", _ROUTE, json=body) as response:
            streams = response.content_type != "application/json"
            rest = b""
            async for data in response.content.iter_any():
                rest += data
                *lines, rest = re.split(rb"[\r\n]", rest) if streams else [rest]
                if len(rest) > _MAX_LINE:
                    raise EngineError(f"{self.peer} sent an over-long line")
                for line in lines:
                    field, _, value = line.partition(b":")
                    if field == b"data" and value.strip() == b"[DONE]":
                        yield None
                        await _read_out(response)
                        return
                    if field == b"error":  # as older versions of llama.cpp send it
                        raise self._refusal(None, value)
                    if field == b"data" and value.strip():
                        yield self._chunk(value)
            if not streams:
                yield self._chunk(rest)
            if not streams or rest.split() == [b"data:", b"[DONE]"]:
                yield None

    def _chunk(self, data: bytes) -> Json:
        chunk = self._parse(data)
        if chunk.get("error") or chunk.get("object") == "error":
            error = chunk.get("error")
            code = (error if isinstance(error, dict) else chunk).get("code")
            raise self._refusal(code if isinstance(code, int) else None, data)
        return chunk

    def _root(self, path: str) -> str:
        if path.endswith(_ROUTE) or re.search(r"/v\d", path):
            return path.removesuffix(_ROUTE)
        return path + "/v1"

    def _connector(self) -> aiohttp.TCPConnector:
        return aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S)

    def _refusal(self, status: object, body: bytes) -> EngineError:
        error = super()._refusal(status, body)
        return InvalidRequest(str(error)) if status in (400, 404, 422) else error


async def _read_out(response: aiohttp.ClientResponse) -> None:
    """A connection is only used again once its last reply has been read to the end."""
    with suppress(TimeoutError, aiohttp.ClientError):
        async with asyncio.timeout(_LAST_BYTES_S):
            while await response.content.readany():
                pass
