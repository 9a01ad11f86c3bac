"""What the WebSocket dialects share: a socket whose requests end when it does."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import WSCloseCode, WSMsgType, web

from media_server.transports.websocket.outbox import Outbox
from signaling.http.connections import break_off
from signaling.http.websockets import websocket_for
from signaling.speech.job import SpeechJob, TextInput
from signaling.speech.requests import Requests
from signaling.speech.synthesis import Synthesis

# A socket is closed after this long with no request running, and no message or ping.
IDLE_S = 300.0
SEND_TIMEOUT_S = 30.0
# Each request waits for its frame to be written, so a socket normally stays far below this.
_MAX_UNSENT_BYTES = 16 * 2**20

Message = dict[str, Any]


class Socket:
    def __init__(
        self, request: web.Request, response: web.WebSocketResponse, requests: Requests
    ) -> None:
        self.response = response
        self.outbox = Outbox(_MAX_UNSENT_BYTES)
        self._request = request
        self._requests = requests
        self._opened: list[Synthesis] = []
        self._lost = False

    @property
    def running(self) -> list[Synthesis]:
        return [synthesis for synthesis in self._opened if not synthesis.record.outcome]

    def open(self, job: SpeechJob, text_input: TextInput) -> Synthesis:
        synthesis = self._requests.open(job, text_input)
        self._opened = [*self.running, synthesis]
        return synthesis

    async def messages(self) -> AsyncIterator[str | bytes]:
        """Yields the client's messages until the socket closes, and then cancels its requests."""
        while not self._lost:
            was_busy = bool(self.running)
            try:
                message = await self.response.receive(IDLE_S)
            except TimeoutError:
                if was_busy:
                    continue
                self.outbox.finish(WSCloseCode.OK, "idle for too long")
                break
            if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
                break
            yield message.data
            await asyncio.sleep(0)  # a burst of messages must not hold up the calls
        self.abandon()

    async def send(self, message: Message | bytes) -> None:
        """For a `Synthesis`, which sets its own timeout and ends if this raises."""
        if self._lost:
            raise ConnectionResetError
        await self.outbox.send(message if isinstance(message, bytes) else json.dumps(message))

    async def send_or_drop(self, message: Message) -> None:
        """Drops a client that has gone, or that does not read the message in time."""
        if self._lost:
            return
        try:
            async with asyncio.timeout(SEND_TIMEOUT_S):
                await self.send(message)
        except (ConnectionError, TimeoutError):
            self.abandon()
            break_off(self._request)

    def abandon(self) -> None:
        self._lost = True
        for synthesis in self.running:
            synthesis.cancel("disconnected")


@asynccontextmanager
async def accept(request: web.Request, requests: Requests) -> AsyncIterator[Socket]:
    # There are no pings, as one would wait behind the audio that a client has yet to play.
    with websocket_for(request) as response:
        await response.prepare(request)
        socket = Socket(request, response, requests)
        async with socket.outbox.writing_to(response):
            try:
                yield socket
            finally:
                socket.abandon()
