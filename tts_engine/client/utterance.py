"""The client's end of an utterance that a worker speaks."""

import asyncio
import json
import math
import time
from bisect import bisect_right
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from io import StringIO
from itertools import pairwise
from typing import Any

import aiohttp

from sayline_core.errors import InvalidRequest, WorkerLost
from tts_engine.interface import Chunk, Notice, SpeechRequest, check_text_length
from tts_engine.worker import protocol

ANSWER_TIMEOUT_S = 5.0
# A read may time out only because this process has stalled, so a short second read follows it.
_SECOND_READ_S = 0.25
# This is well within the worker's timeout for a silent client.
_KEEPALIVE_EVERY_S = 10.0
# The engine extrapolates from the last report of playback. While a listener has more than
# `_PLENTY_BUFFERED_S` buffered, a report is therefore sent only every `_REPORT_EVERY_S`.
_PLENTY_BUFFERED_S = 0.3
_REPORT_EVERY_S = 0.4


@dataclass
class Connection:
    """The WebSocket of a slot that a worker has granted."""

    socket: aiohttp.ClientWebSocketResponse[Any]
    request: SpeechRequest
    timeout_s: float
    lost: bool = False

    async def receive(self) -> str | bytes:
        for wait_s in (self.timeout_s - _SECOND_READ_S, _SECOND_READ_S):
            with suppress(TimeoutError):
                message = await self.socket.receive(wait_s)
                if message.type not in (aiohttp.WSMsgType.BINARY, aiohttp.WSMsgType.TEXT):
                    raise WorkerLost("the speech engine went away in mid-utterance")
                data: str | bytes = message.data
                return data
        raise WorkerLost("the speech engine stopped answering")

    async def send_reference(self) -> None:
        if not (reference := self.request.reference):
            raise ValueError("there is no reference")
        pcm = await reference.load()
        with suppress(ConnectionError, TimeoutError):  # The next read reports the failure.
            await asyncio.wait_for(self.socket.send_bytes(pcm.tobytes()), ANSWER_TIMEOUT_S)

    async def close(self) -> None:
        with suppress(TimeoutError):
            # A worker that has hung will not answer, and the listener is waiting.
            async with asyncio.timeout(0 if self.lost else ANSWER_TIMEOUT_S):
                await self.socket.close()


class RemoteUtterance:
    """Holds the text, and sends it from any character on to the worker that it is connected to.

    All that is unsent merges into one message, so nothing queues up behind a slow worker.
    """

    _connection: Connection

    def __init__(self) -> None:
        self.began_at: float | None = None
        self._text = StringIO(newline="")
        # The characters at which `end_piece` was called.
        self._cuts: list[int] = []
        self._ended = False
        self._sent_chars = self._sent_cuts = 0
        # The fields of the next message, apart from its text.
        self._unsent: dict[str, Any] = {}
        self._changed = asyncio.Event()
        self._received_samples = self._plenty_samples = 0
        self._played_at = -math.inf
        self._report_timer: asyncio.TimerHandle | None = None

    @property
    def chars(self) -> int:
        return self._text.tell()

    def add_text(self, text: str) -> None:
        if self._ended:
            raise InvalidRequest("the utterance's text has ended")
        check_text_length(self.chars + len(text))
        self._text.write(text)
        self._changed.set()

    def end_piece(self) -> None:
        if self._cuts[-1:] != [self.chars]:
            self._cuts.append(self.chars)
            self._changed.set()

    def end_text(self) -> None:
        self._ended = self._unsent["end"] = True
        self._changed.set()

    def report_played(self, samples: int) -> None:
        self._unsent["played"] = samples
        # Until the engine hears that playback has started, it takes the buffer to stand still.
        last_at, self._played_at = self._played_at, time.monotonic()
        has_started = self._played_at - last_at > _REPORT_EVERY_S
        if has_started or self._received_samples - samples <= self._plenty_samples:
            self._changed.set()
        elif not self._report_timer:
            loop = asyncio.get_running_loop()
            self._report_timer = loop.call_later(_REPORT_EVERY_S, self._changed.set)

    async def __aiter__(self) -> AsyncIterator[Chunk | Notice]:
        """Gives what the current connection brings."""
        connection = self._connection
        try:
            while True:
                data = await connection.receive()
                if isinstance(data, bytes):
                    chunk = protocol.parse_chunk(data)
                    self._received_samples += len(chunk.pcm)
                    self._plenty_samples = round(_PLENTY_BUFFERED_S * chunk.sample_rate)
                    yield chunk
                    continue
                fields = json.loads(data)
                match fields["type"]:
                    case "done":
                        return
                    case "error":
                        raise protocol.parse_error(data)
                    case "began":
                        self.began_at = self.began_at or time.monotonic()
                    case "reference":
                        await connection.send_reference()
                    case "notice":
                        yield Notice(fields["code"], fields["message"])
        except protocol.MALFORMED as error:
            connection.lost = True
            raise WorkerLost("the speech engine sent what cannot be read") from error
        except WorkerLost:
            connection.lost = True
            raise

    @asynccontextmanager
    async def connected(self, connection: Connection, first_char: int = 0) -> AsyncIterator[None]:
        """Leaving closes the connection, which cancels what is left and frees the worker's slot."""
        self._connection, self._received_samples = connection, 0
        self._sent_chars, self._sent_cuts = first_char, bisect_right(self._cuts, first_char)
        self._unsent = {"end": True} if self._ended else {}
        if pronunciations := connection.request.pronounce:
            self._unsent["pronounce"] = dict(pronunciations)
        if self._ended or self.chars > first_char:
            self._changed.set()
        sender = asyncio.create_task(self._keep_sending(connection), name="utterance")
        try:
            yield
        finally:
            sender.cancel()
            await connection.close()
            await asyncio.wait([sender])

    async def _keep_sending(self, connection: Connection) -> None:
        with suppress(ConnectionError):  # The reader reports the failure.
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_KEEPALIVE_EVERY_S):
                        await self._changed.wait()
                self._changed.clear()
                if self._report_timer:
                    self._report_timer.cancel()
                    self._report_timer = None
                await connection.socket.send_json(self._next_message())

    def _next_message(self) -> dict[str, Any]:
        message, self._unsent = self._unsent, {}
        if (self._sent_chars, self._sent_cuts) != (self.chars, len(self._cuts)):
            edges = [self._sent_chars, *self._cuts[self._sent_cuts :], self.chars]
            self._sent_chars, self._sent_cuts = self.chars, len(self._cuts)
            self._text.seek(edges[0])  # The reads bring the position back to the end.
            message["texts"] = [self._text.read(end - start) for start, end in pairwise(edges)]
        return message
