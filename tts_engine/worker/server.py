"""Serves an `Engine` by the worker protocol."""

import asyncio
import json
from contextlib import suppress
from dataclasses import asdict

import numpy as np
from aiohttp import web

from tts_engine.engine import Engine
from tts_engine.interface import Chunk, InvalidRequest, Notice, Pcm, SpeechError
from tts_engine.utterance import EngineUtterance
from tts_engine.worker import protocol

_CLOSE_TIMEOUT_S = 1.0
_REFERENCE_TIMEOUT_S = 30.0
# Well within the time for which the client bears a silence.
_REASSURE_EVERY_S = 10.0
_MALFORMED = (ValueError, TypeError, AttributeError, OverflowError, asyncio.InvalidStateError)


def worker_app(engine: Engine) -> web.Application:
    async def status(_: web.Request) -> web.StreamResponse:
        try:
            return web.json_response(asdict(await engine.status()))
        except SpeechError as error:
            return _refusal(error)

    async def speak(request: web.Request) -> web.StreamResponse:
        socket = web.WebSocketResponse(compress=False, autoclose=False, timeout=_CLOSE_TIMEOUT_S)
        conversation = _Conversation(socket)
        try:
            wanted = protocol.parse_request(
                request.query.get("request", ""), conversation.load_reference
            )
            async with engine.speak(wanted) as utterance:
                await socket.prepare(request)
                await conversation.run(utterance, engine)
            with suppress(TimeoutError):
                await asyncio.wait_for(engine.released(), _CLOSE_TIMEOUT_S)
        except SpeechError as error:
            if not socket.prepared:
                return _refusal(error)
            with suppress(ConnectionError):
                await socket.send_str(protocol.dump_error(error))
        except ConnectionError:
            if not socket.prepared:
                return web.Response(status=400)  # the client has left, which is how it cancels
        return socket

    # A description or a transcript, escaped for JSON and for a URL, can take 16 bytes a character.
    app = web.Application(handler_args={"max_line_size": 32768})
    app.add_routes([web.get("/status", status), web.get("/speak", speak)])
    return app


def _refusal(error: SpeechError) -> web.Response:
    status = 400 if isinstance(error, InvalidRequest) else 503
    return web.Response(status=status, headers={protocol.ERROR_HEADER: protocol.dump_error(error)})


class _Conversation:
    def __init__(self, socket: web.WebSocketResponse) -> None:
        self._socket = socket
        self._open = asyncio.Event()
        self._reference: asyncio.Future[Pcm] = asyncio.get_running_loop().create_future()

    async def run(self, utterance: EngineUtterance, engine: Engine) -> None:
        """Until the client closes, or either direction fails."""
        self._open.set()
        try:
            async with asyncio.TaskGroup() as tasks:
                sending = tasks.create_task(self._send(utterance))
                reassuring = tasks.create_task(self._reassure(utterance, engine))
                async for message in self._socket:
                    self._apply(message.data, utterance)
                sending.cancel()
                reassuring.cancel()
        except* (SpeechError, ConnectionError) as failures:
            raise failures.exceptions[0] from None

    async def load_reference(self) -> Pcm:
        try:
            async with asyncio.timeout(_REFERENCE_TIMEOUT_S):
                await self._open.wait()
                await self._socket.send_json({"type": "reference"})
                return await self._reference
        except (TimeoutError, ConnectionError):
            raise SpeechError("the voice's recording did not reach the engine") from None

    async def _send(self, utterance: EngineUtterance) -> None:
        async for item in utterance.news():
            if isinstance(item, Chunk):
                await self._socket.send_bytes(protocol.dump_chunk(item))
            elif isinstance(item, Notice):
                await self._socket.send_json({"type": "notice", **asdict(item)})
            else:
                await self._socket.send_json({"type": "began"})
        await self._socket.send_json({"type": "done"})

    async def _reassure(self, utterance: EngineUtterance, engine: Engine) -> None:
        """A file may wait long for a seat, and a slow model for its first audio."""
        while True:
            then = asyncio.get_running_loop().time()
            await asyncio.sleep(_REASSURE_EVERY_S)
            if utterance.awaits_engine and engine.has_moved_since(then):
                await self._socket.send_json({"type": "waiting"})

    def _apply(self, data: str | bytes, utterance: EngineUtterance) -> None:
        try:
            if isinstance(data, bytes):
                self._reference.set_result(np.frombuffer(data, np.int16))
                return
            message = json.loads(data)
            for index, text in enumerate(message.get("texts", ())):
                if index:
                    utterance.end_piece()
                if text != "":
                    utterance.add_text(text)
            if message.get("end"):
                utterance.end_text()
            if "played" in message:
                utterance.report_played(int(message["played"]))
        except _MALFORMED as error:
            raise InvalidRequest(f"malformed message: {error}") from error
