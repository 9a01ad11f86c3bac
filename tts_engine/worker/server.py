"""Serves an `Engine` by the worker protocol."""

import asyncio
import hmac
import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field

import numpy as np
from aiohttp import web
from aiohttp.typedefs import Handler

from sayline_core.audio.pcm import Pcm
from sayline_core.errors import EngineError, InvalidRequest, WorkerLost
from tts_engine.engine.engine import Engine
from tts_engine.engine.utterance import EngineUtterance
from tts_engine.interface import MAX_REFERENCE_S, REFERENCE_RATE, Chunk, Notice
from tts_engine.worker import protocol
from tts_engine.worker.watchdog import Watchdog

_CLOSE_TIMEOUT_S = 1.0
_REFERENCE_TIMEOUT_S = 30.0
# A client that sends nothing for this long has hung, or its machine has gone.
_SILENCE_TIMEOUT_S = 60.0
# This is well within a client's timeout for a silent worker.
_KEEPALIVE_EVERY_S = 0.5
# The longest recording fits, and so does the longest text with every character escaped.
_MAX_MESSAGE = 2**21
# A description or a transcript, escaped for JSON and for a URL, can take 16 bytes a character.
_MAX_LINE = 32768
_PUBLIC = ("/health", "/metrics")
# JSON can carry a lone surrogate, which no tokenizer accepts.
_SURROGATE = re.compile("[\ud800-\udfff]")
_METRICS = """\
# HELP sayline_engine_seats_used Utterances that the engine holds.
# TYPE sayline_engine_seats_used gauge
sayline_engine_seats_used {status.active_requests}
# HELP sayline_engine_seats Utterances that it can hold.
# TYPE sayline_engine_seats gauge
sayline_engine_seats {status.max_concurrent}
"""


@dataclass(frozen=True)
class TcpBind:
    """The address at which a worker listens for servers on other machines."""

    host: str
    port: int
    secret: str | None = field(default=None, repr=False)


class WorkerServer:
    def __init__(self, engine: Engine, watchdog: Watchdog | None = None) -> None:
        self._engine = engine
        self._watchdog = watchdog or Watchdog()
        self._draining = False
        self._open_utterances = 0
        self._idle = asyncio.Event()

    def private_app(self) -> web.Application:
        """For the Unix socket, which only the worker's own user can reach."""
        app = self._app()
        app.router.add_post("/drain", self._drain)
        return app

    def public_app(self, secret: str | None) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            if request.path in _PUBLIC:
                return await handler(request)
            if "Origin" in request.headers:  # any web page may open a WebSocket to localhost
                raise web.HTTPForbidden
            given = request.headers.get("Authorization", "").encode(errors="replace")
            if secret and not hmac.compare_digest(given, f"Bearer {secret}".encode()):
                raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})
            if request.headers.get(protocol.VERSION_HEADER, protocol.VERSION) != protocol.VERSION:
                raise WorkerLost("the worker runs another version of Sayline")
            return await handler(request)

        app = self._app()
        app.middlewares.append(guard)
        app.add_routes([web.get("/health", self._health), web.get("/metrics", self._metrics)])
        return app

    def _app(self) -> web.Application:
        app = web.Application(middlewares=[_refusing], handler_args={"max_line_size": _MAX_LINE})
        app.add_routes([web.get("/status", self._status), web.get("/speak", self._speak)])
        return app

    def _check_ready(self) -> None:
        if self._engine.stopped.is_set():
            raise WorkerLost("the speech engine has stopped")
        if self._watchdog.stuck:
            raise WorkerLost("the speech engine is stuck")
        if self._draining:
            raise WorkerLost("the speech engine is shutting down")

    async def _health(self, _: web.Request) -> web.Response:
        """A full worker is healthy: a slot may be free long before a load balancer asks again."""
        try:
            self._check_ready()
        except EngineError as error:
            return web.json_response({"status": "unavailable", "reason": str(error)}, status=503)
        return web.json_response({"status": "ok"})

    async def _status(self, _: web.Request) -> web.Response:
        self._check_ready()
        return web.json_response(asdict(await self._engine.status()))

    async def _metrics(self, _: web.Request) -> web.Response:
        status = await self._engine.status()
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=_METRICS.format(status=status).encode(), headers=headers)

    async def _drain(self, _: web.Request) -> web.Response:
        """Take no more utterances, and answer once the last has ended."""
        self._draining = True
        if self._open_utterances:
            self._idle.clear()
            await self._idle.wait()
        return web.Response(status=204)

    async def _speak(self, request: web.Request) -> web.StreamResponse:
        socket = web.WebSocketResponse(
            compress=False,
            autoclose=False,
            timeout=_CLOSE_TIMEOUT_S,
            max_msg_size=_MAX_MESSAGE,
        )
        self._open_utterances += 1
        try:
            await self._serve_utterance(request, socket)
        except EngineError as error:
            if self._engine.stopped.is_set():
                error = WorkerLost(str(error))
            if not socket.prepared:
                raise error
            with suppress(ConnectionError, TimeoutError):
                async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                    await socket.send_str(protocol.dump_error(error))
        except (ConnectionError, TimeoutError):
            if not socket.prepared:
                return web.Response(status=400)  # the client has left, which is how it cancels
            if request.transport:
                request.transport.abort()  # a close would wait for it to read what it was sent
        finally:
            self._open_utterances -= 1
            if not self._open_utterances:
                self._idle.set()
        return socket

    async def _serve_utterance(self, request: web.Request, socket: web.WebSocketResponse) -> None:
        self._check_ready()
        connection = _UtteranceSocket(socket)
        query = request.query.get("request", "")
        speech_request = protocol.parse_request(query, connection.load_reference)
        async with self._engine.speak(speech_request, wait="wait" in request.query) as utterance:
            await socket.prepare(request)
            await connection.run(utterance, self._watchdog)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._engine.released(), _CLOSE_TIMEOUT_S)


class _UtteranceSocket:
    """The worker's end of one utterance's WebSocket."""

    def __init__(self, socket: web.WebSocketResponse) -> None:
        self._socket = socket
        self._open = asyncio.Event()
        self._has_sent = False
        # Silence is counted in keepalive rounds, which costs less than a timer for each message.
        self._client_silent_s = 0.0
        self._reference: asyncio.Future[Pcm] = asyncio.get_running_loop().create_future()

    async def run(self, utterance: EngineUtterance, watchdog: Watchdog) -> None:
        """Runs until the client closes or falls silent, or either direction fails."""
        self._open.set()
        try:
            async with asyncio.TaskGroup() as tasks:
                sending = tasks.create_task(self._send(utterance))
                keepalive = tasks.create_task(self._keep_alive(utterance, watchdog))
                async for message in self._socket:
                    self._client_silent_s = 0.0
                    self._apply(message.data, utterance)
                sending.cancel()
                keepalive.cancel()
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
        async for item in utterance.events():
            self._has_sent = True
            if isinstance(item, Chunk):
                await self._socket.send_bytes(protocol.dump_chunk(item))
            elif isinstance(item, Notice):
                await self._socket.send_json({"type": "notice", **asdict(item)})
            else:
                await self._socket.send_json({"type": "began"})
        await self._socket.send_json({"type": "done"})

    async def _keep_alive(self, utterance: EngineUtterance, watchdog: Watchdog) -> None:
        """A file may wait long for a slot, and a slow model for its first audio."""
        while True:
            await asyncio.sleep(_KEEPALIVE_EVERY_S)
            self._client_silent_s += _KEEPALIVE_EVERY_S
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
            update = protocol.Update.model_validate(json.loads(data))
            if update.pronounce:
                utterance.pronounce(tuple(update.pronounce.items()))
            for index, text in enumerate(update.texts):
                if index:
                    utterance.end_piece()
                if text:
                    utterance.add_text(_SURROGATE.sub(" ", text))
            if update.end:
                utterance.end_text()
            if update.played is not None:
                utterance.report_played(update.played)
        except (*protocol.MALFORMED, asyncio.InvalidStateError) as error:
            raise InvalidRequest(f"malformed message: {error!s:.200}") from error


@web.middleware
async def _refusing(request: web.Request, handler: Handler) -> web.StreamResponse:
    """The reason goes in a header, since a WebSocket client is not shown a refusal's body."""
    try:
        return await handler(request)
    except EngineError as error:
        headers = {protocol.ERROR_HEADER: protocol.dump_error(error)}
        status = 400 if isinstance(error, InvalidRequest) else 503
        return web.Response(status=status, headers=headers)
