"""The worker's end of one utterance's socket."""

import asyncio
import json
import re
from dataclasses import asdict

import numpy as np
from aiohttp import web

from sayline_core.audio.pcm import Pcm
from sayline_core.errors import EngineError, InvalidRequest, WorkerLost
from tts_engine.engine.utterance import EngineUtterance
from tts_engine.interface import MAX_REFERENCE_S, REFERENCE_RATE, Chunk, Notice
from tts_engine.worker import protocol
from tts_engine.worker.watchdog import Watchdog

_REFERENCE_TIMEOUT_S = 30.0
# Well within the time for which a client bears a silence.
_REASSURE_EVERY_S = 0.5
# A client that says nothing for this long has hung, or its machine has gone.
_SILENCE_TIMEOUT_S = 60.0
# JSON can carry half a character, which no tokenizer can.
_SURROGATE = re.compile("[\ud800-\udfff]")


class Conversation:
    def __init__(self, socket: web.WebSocketResponse) -> None:
        self._socket = socket
        self._open = asyncio.Event()
        self._has_sent = False
        # It is counted in rounds, which costs less than a timer for each message.
        self._client_silent_s = 0.0
        self._reference: asyncio.Future[Pcm] = asyncio.get_running_loop().create_future()

    async def run(self, utterance: EngineUtterance, watchdog: Watchdog) -> None:
        """Until the client closes or falls silent, or either direction fails."""
        self._open.set()
        try:
            async with asyncio.TaskGroup() as tasks:
                sending = tasks.create_task(self._send(utterance))
                reassuring = tasks.create_task(self._reassure(utterance, watchdog))
                async for message in self._socket:
                    self._client_silent_s = 0.0
                    self._apply(message.data, utterance)
                sending.cancel()
                reassuring.cancel()
        except* (EngineError, ConnectionError, TimeoutError) as failures:
            raise failures.exceptions[0] from None

    async def load_reference(self) -> Pcm:
        try:
            async with asyncio.timeout(_REFERENCE_TIMEOUT_S):
                await self._open.wait()
                await self._socket.send_json({"type": "reference"})
                return await self._reference
        except (TimeoutError, ConnectionError):
            raise EngineError("the voice's recording did not reach the engine") from None

    async def _send(self, utterance: EngineUtterance) -> None:
        async for item in utterance.news():
            self._has_sent = True
            if isinstance(item, Chunk):
                await self._socket.send_bytes(protocol.dump_chunk(item))
            elif isinstance(item, Notice):
                await self._socket.send_json({"type": "notice", **asdict(item)})
            else:
                await self._socket.send_json({"type": "began"})
        await self._socket.send_json({"type": "done"})

    async def _reassure(self, utterance: EngineUtterance, watchdog: Watchdog) -> None:
        """A file may wait long for a slot, and a slow model for its first audio."""
        while True:
            await asyncio.sleep(_REASSURE_EVERY_S)
            self._client_silent_s += _REASSURE_EVERY_S
            if self._client_silent_s > _SILENCE_TIMEOUT_S:
                raise TimeoutError
            if watchdog.stuck and utterance.awaits_engine:
                raise WorkerLost("the speech engine is stuck")
            if not self._has_sent:
                async with asyncio.timeout(_SILENCE_TIMEOUT_S):
                    await self._socket.send_json({"type": "waiting"})
            self._has_sent = False

    def _apply(self, data: str | bytes, utterance: EngineUtterance) -> None:
        try:
            if isinstance(data, bytes):
                if not 0 < len(data) <= 2 * MAX_REFERENCE_S * REFERENCE_RATE:
                    raise ValueError("a recording is empty, or too long")
                self._reference.set_result(np.frombuffer(data, np.int16))
                return
            message = json.loads(data)
            texts = message.get("texts", [])
            if not (isinstance(texts, list) and all(isinstance(text, str) for text in texts)):
                raise TypeError("texts must be a list of strings")
            for index, text in enumerate(texts):
                if index:
                    utterance.end_piece()
                if text:
                    utterance.add_text(_SURROGATE.sub(" ", text))
            if message.get("end"):
                utterance.end_text()
            if "played" in message:
                utterance.report_played(int(message["played"]))
        except (*protocol.MALFORMED, asyncio.InvalidStateError) as error:
            raise InvalidRequest(f"malformed message: {error!s:.200}") from error
