"""The `Synthesizer` that stands for an engine in another process."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp

from tts_engine.interface import (
    Chunk,
    InvalidRequest,
    Notice,
    Reference,
    SpeechRequest,
    Status,
    Unavailable,
    Voices,
    check_text_length,
)
from tts_engine.worker import protocol

_ANSWER_TIMEOUT_S = 5.0
# A worker is silent while it waits for text or for playback, but never for this long.
_SILENCE_TIMEOUT_S = 60.0
_NOT_READY = "the speech engine is not ready; try again soon"


class _RemoteUtterance:
    def __init__(
        self, socket: aiohttp.ClientWebSocketResponse[Any], reference: Reference | None
    ) -> None:
        self.began_at: float | None = None
        self._socket = socket
        self._reference = reference
        self._chars = 0
        self._texts_posted = 0
        self._ended = False
        # All that is unsent merges into one message, so nothing queues up behind a slow worker.
        self._unsent: dict[str, Any] = {}
        self._changed = asyncio.Event()

    def add_text(self, text: str) -> None:
        if self._ended:
            raise InvalidRequest("the utterance's text has ended")
        check_text_length(self._chars + len(text))
        self._chars += len(text)
        self._texts_posted += 1
        self._unsent.setdefault("texts", [""])[-1] += text
        self._changed.set()

    def end_piece(self) -> None:
        texts = self._unsent.setdefault("texts", [""])
        if texts[-1] or len(texts) == 1:
            texts.append("")
        self._changed.set()

    def end_text(self) -> None:
        self._ended = True
        self._post("end", True)

    def report_played(self, samples: int) -> None:
        self._post("played", samples)

    async def __aiter__(self) -> AsyncIterator[Chunk | Notice]:
        while True:
            posted = self._texts_posted
            try:
                message = await self._socket.receive(_SILENCE_TIMEOUT_S)
            except TimeoutError:
                if self._texts_posted > posted:
                    continue  # text is still trickling in, and may only now make a sentence
                raise Unavailable("the speech engine stopped answering") from None
            if message.type is aiohttp.WSMsgType.BINARY:
                yield protocol.parse_chunk(message.data)
                continue
            if message.type is not aiohttp.WSMsgType.TEXT:
                raise Unavailable("the speech engine went away in mid-utterance")
            fields = json.loads(message.data)
            if fields["type"] == "done":
                return
            if fields["type"] == "error":
                raise protocol.parse_error(message.data)
            if fields["type"] == "began":
                self.began_at = time.monotonic()
            elif fields["type"] == "reference":
                await self._send_reference()
            elif fields["type"] == "notice":
                yield Notice(fields["code"], fields["message"])

    async def keep_sending(self) -> None:
        with suppress(ConnectionError):  # the reader reports it
            while await self._changed.wait():
                self._changed.clear()
                message, self._unsent = self._unsent, {}
                await self._socket.send_json(message)

    async def _send_reference(self) -> None:
        assert self._reference
        pcm = await self._reference.load()
        with suppress(ConnectionError, TimeoutError):  # the next read reports it
            await asyncio.wait_for(self._socket.send_bytes(pcm.tobytes()), _ANSWER_TIMEOUT_S)

    def _post(self, key: str, value: object) -> None:
        self._unsent[key] = value
        self._changed.set()


class WorkerClient:
    """`voices` is empty until `status` has succeeded once."""

    def __init__(self, socket_path: Path) -> None:
        self.socket_path = socket_path
        self.voices = Voices()
        self._session = aiohttp.ClientSession(
            "http://worker",
            connector=aiohttp.UnixConnector(str(socket_path), limit=0),
            timeout=aiohttp.ClientTimeout(_ANSWER_TIMEOUT_S),
        )

    async def close(self) -> None:
        await self._session.close()

    async def status(self) -> Status:
        try:
            async with self._session.get("/status", raise_for_status=True) as response:
                status = protocol.parse_status(await response.text())
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(_NOT_READY) from error
        self.voices = status.voices
        return status

    @asynccontextmanager
    async def speak(self, request: SpeechRequest) -> AsyncIterator[_RemoteUtterance]:
        if self.voices.known and not request.reference:
            self.voices.choose(request.voice)
        try:
            socket = await self._session.ws_connect(
                "/speak",
                params={"request": protocol.dump_request(request)},
                timeout=aiohttp.ClientWSTimeout(ws_close=1.0),
            )
        except aiohttp.WSServerHandshakeError as error:
            reason = error.headers and error.headers.get(protocol.ERROR_HEADER)
            raise (protocol.parse_error(reason) if reason else Unavailable(_NOT_READY)) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(_NOT_READY) from error
        utterance = _RemoteUtterance(socket, request.reference)
        sender = asyncio.create_task(utterance.keep_sending())
        try:
            yield utterance
        finally:
            sender.cancel()
            await socket.close()
            await asyncio.wait([sender])
