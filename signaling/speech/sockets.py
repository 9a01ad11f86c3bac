"""What the WebSocket dialects share: a socket whose requests end when it does."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import WSCloseCode, WSMsgType, web

from signaling.http.connections import break_off, limit_unsent
from signaling.speech.fields import MAX_BODY_BYTES
from signaling.speech.job import SpeechJob, TextInput
from signaling.speech.requests import Requests
from signaling.speech.synthesis import Synthesis

# With no request running, and neither a message nor a ping from the client.
IDLE_S = 300.0
SEND_TIMEOUT_S = 30.0

Message = dict[str, Any]


class Socket:
    def __init__(self, request: web.Request, requests: Requests) -> None:
        self._request = request
        self._requests = requests
        # No heartbeat: a ping waits behind the audio that a client has yet to play. No compression:
        # it gains little on audio, and would be done on the calls' event loop.
        self.response = web.WebSocketResponse(
            timeout=2, max_msg_size=MAX_BODY_BYTES, compress=False
        )
        self._opened: list[Synthesis] = []
        self._lost = False

    @property
    def running(self) -> list[Synthesis]:
        return [synthesis for synthesis in self._opened if not synthesis.record.outcome]

    def open(self, order: SpeechJob, script: TextInput) -> Synthesis:
        synthesis = self._requests.open(order, script)
        self._opened = [*self.running, synthesis]
        return synthesis

    async def messages(self) -> AsyncIterator[str | bytes]:
        """Until the socket closes. Its requests are then cancelled."""
        while not self._lost:
            was_busy = bool(self.running)
            try:
                message = await self.response.receive(IDLE_S)
            except TimeoutError:
                if was_busy:
                    continue
                await self.close(WSCloseCode.OK, "idle for too long")
                break
            if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
                break
            yield message.data
            await asyncio.sleep(0)  # a burst of messages must not hold up the calls
        self._abandon()

    async def send(self, message: Message | bytes) -> None:
        """For a `Synthesis`, which times it and ends if it fails."""
        if self._lost:
            raise ConnectionResetError
        if isinstance(message, bytes):
            await self.response.send_bytes(message)
        else:
            await self.response.send_str(json.dumps(message))

    async def tell(self, message: Message) -> None:
        """A client that cannot be told is dropped."""
        if self._lost:
            return
        try:
            async with asyncio.timeout(SEND_TIMEOUT_S):
                await self.send(message)
        except (ConnectionError, TimeoutError):
            self._abandon()
            break_off(self._request)

    async def close(self, code: WSCloseCode, reason: str) -> None:
        self._abandon()
        try:
            async with asyncio.timeout(2):
                await self.response.close(code=code, message=reason.encode(), drain=False)
        except TimeoutError:
            break_off(self._request)

    def _abandon(self) -> None:
        self._lost = True
        for synthesis in self.running:
            synthesis.cancel("disconnected")


class Sockets:
    def __init__(self, requests: Requests) -> None:
        self._requests = requests
        self._open: set[Socket] = set()

    @asynccontextmanager
    async def accept(self, request: web.Request) -> AsyncIterator[Socket]:
        socket = Socket(request, self._requests)
        await socket.response.prepare(request)
        limit_unsent(request)
        self._open.add(socket)
        try:
            yield socket
        finally:
            self._open.remove(socket)
            await socket.close(WSCloseCode.INTERNAL_ERROR, "")  # only a bug leaves it open

    async def close(self) -> None:
        reason = "the server is shutting down"
        await asyncio.gather(*(each.close(WSCloseCode.GOING_AWAY, reason) for each in self._open))
