"""The `Synthesizer` that stands for an engine in another process."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp
from yarl import URL

from sayline_core.errors import EngineError, InvalidRequest, WorkerLost
from tts_engine.interface import (
    NOT_READY,
    Chunk,
    Notice,
    Reference,
    SpeechRequest,
    Status,
    Voices,
    check_text_length,
)
from tts_engine.worker import protocol

_ANSWER_TIMEOUT_S = 5.0
# A wait may end because this process has stalled. So its last part is a wait of its own.
_LAST_CHANCE_S = 0.25
# Well within the time for which a worker bears a silence.
_REASSURE_EVERY_S = 10.0
# The engine counts on from the last report of playback. So while a listener has this much in hand,
# reports are sent no more often than this.
_PLENTY_S, _REPORT_EVERY_S = 0.3, 0.4
# A refusal may list every voice.
_MAX_HEADER = 32768


class _RemoteUtterance:
    def __init__(
        self,
        socket: aiohttp.ClientWebSocketResponse[Any],
        reference: Reference | None,
        timeout_s: float,
    ) -> None:
        self.began_at: float | None = None
        self.lost = False
        self._timeout_s = timeout_s
        self._socket = socket
        self._reference = reference
        self._chars = 0
        self._ended = False
        # All that is unsent merges into one message, so nothing queues up behind a slow worker.
        self._unsent: dict[str, Any] = {}
        self._changed = asyncio.Event()
        self._received_samples = self._plenty_samples = 0
        self._report_timer: asyncio.TimerHandle | None = None

    def add_text(self, text: str) -> None:
        if self._ended:
            raise InvalidRequest("the utterance's text has ended")
        check_text_length(self._chars + len(text))
        self._chars += len(text)
        self._unsent.setdefault("texts", [""])[-1] += text
        self._changed.set()

    def end_piece(self) -> None:
        texts = self._unsent.setdefault("texts", [""])
        if texts[-1] or len(texts) == 1:
            texts.append("")
        self._changed.set()

    def end_text(self) -> None:
        self._ended = True
        self._unsent["end"] = True
        self._changed.set()

    def report_played(self, samples: int) -> None:
        self._unsent["played"] = samples
        if self._received_samples - samples <= self._plenty_samples:
            self._changed.set()
        elif not self._report_timer:
            loop = asyncio.get_running_loop()
            self._report_timer = loop.call_later(_REPORT_EVERY_S, self._changed.set)

    async def __aiter__(self) -> AsyncIterator[Chunk | Notice]:
        try:
            while True:
                data = await self._receive()
                if isinstance(data, bytes):
                    chunk = protocol.parse_chunk(data)
                    self._received_samples += len(chunk.pcm)
                    self._plenty_samples = round(_PLENTY_S * chunk.sample_rate)
                    yield chunk
                    continue
                fields = json.loads(data)
                match fields["type"]:
                    case "done":
                        return
                    case "error":
                        raise protocol.parse_error(data)
                    case "began":
                        self.began_at = time.monotonic()
                    case "reference":
                        await self._send_reference()
                    case "notice":
                        yield Notice(fields["code"], fields["message"])
        except protocol.MALFORMED as error:
            self.lost = True
            raise WorkerLost("the speech engine sent what cannot be read") from error
        except WorkerLost:
            self.lost = True
            raise

    async def keep_sending(self) -> None:
        with suppress(ConnectionError):  # the reader reports it
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_REASSURE_EVERY_S):
                        await self._changed.wait()
                self._changed.clear()
                if self._report_timer:
                    self._report_timer.cancel()
                    self._report_timer = None
                message, self._unsent = self._unsent, {}
                await self._socket.send_json(message)

    async def _receive(self) -> str | bytes:
        for wait_s in (self._timeout_s - _LAST_CHANCE_S, _LAST_CHANCE_S):
            with suppress(TimeoutError):
                message = await self._socket.receive(wait_s)
                if message.type not in (aiohttp.WSMsgType.BINARY, aiohttp.WSMsgType.TEXT):
                    raise WorkerLost("the speech engine went away in mid-utterance")
                data: str | bytes = message.data
                return data
        raise WorkerLost("the speech engine stopped answering")

    async def _send_reference(self) -> None:
        if not self._reference:
            raise ValueError("there is no reference")
        pcm = await self._reference.load()
        with suppress(ConnectionError, TimeoutError):  # the next read reports it
            await asyncio.wait_for(self._socket.send_bytes(pcm.tobytes()), _ANSWER_TIMEOUT_S)


class WorkerClient:
    """`voices` is empty until `status` has succeeded once.

    The address is a Unix socket's path, or the URL of a worker or of a balancer before several.
    A worker that is silent for `timeout_s` is given up on.
    """

    def __init__(
        self, address: Path | str, secret: str | None = None, *, timeout_s: float = 60.0
    ) -> None:
        self.address = address
        self.voices = Voices()
        self._timeout_s = timeout_s
        connector: aiohttp.BaseConnector
        if isinstance(address, Path):
            self._url, connector = (
                URL("http://worker"),
                aiohttp.UnixConnector(str(address), limit=0),
            )
        else:
            self._url, connector = URL(address), aiohttp.TCPConnector(limit=0)
        headers = {protocol.VERSION_HEADER: protocol.VERSION}
        self._session = aiohttp.ClientSession(
            connector=connector,
            headers=headers | ({"Authorization": f"Bearer {secret}"} if secret else {}),
            timeout=aiohttp.ClientTimeout(min(timeout_s, _ANSWER_TIMEOUT_S)),
            max_field_size=_MAX_HEADER,
        )

    @property
    def socket_path(self) -> Path:
        return Path(self.address)

    async def close(self) -> None:
        await self._session.close()

    async def status(self) -> Status:
        try:
            async with self._session.get(self._url / "status", allow_redirects=False) as response:
                if response.status != 200:
                    raise WorkerLost(str(_refusal(response.status, response.headers)))
                status = protocol.parse_status(await response.text(), response.headers)
        except (aiohttp.ClientError, TimeoutError, *protocol.MALFORMED) as error:
            raise WorkerLost(NOT_READY) from error
        self.voices = status.voices
        return status

    async def drain(self) -> None:
        """Have a local worker take no more utterances, and wait until it has none, or is gone."""
        with suppress(aiohttp.ClientError):
            async with self._session.post(self._url / "drain", timeout=aiohttp.ClientTimeout()):
                pass

    @asynccontextmanager
    async def speak(self, request: SpeechRequest) -> AsyncIterator[_RemoteUtterance]:
        if self.voices.known and not request.reference:
            self.voices.choose(request.voice)
        try:
            socket = await self._session.ws_connect(
                self._url / "speak",
                params={"request": protocol.dump_request(request)},
                timeout=aiohttp.ClientWSTimeout(ws_close=1.0),
            )
        except aiohttp.WSServerHandshakeError as error:
            raise _refusal(error.status, error.headers or {}) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise WorkerLost(NOT_READY) from error
        utterance = _RemoteUtterance(socket, request.reference, self._timeout_s)
        sender = asyncio.create_task(utterance.keep_sending())
        try:
            yield utterance
        finally:
            sender.cancel()
            with suppress(TimeoutError):
                # A worker that has hung will not answer, and its listener is waiting.
                async with asyncio.timeout(0 if utterance.lost else _ANSWER_TIMEOUT_S):
                    await socket.close()
            await asyncio.wait([sender])


def _refusal(status: int, headers: Mapping[str, str]) -> EngineError:
    if status == 401:
        return WorkerLost("the speech engine wants another --worker-secret")
    try:
        return protocol.parse_error(headers[protocol.ERROR_HEADER])
    except protocol.MALFORMED:
        return WorkerLost(NOT_READY)  # a balancer's answer, when it has no worker left
