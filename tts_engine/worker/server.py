"""Serves an `Engine` by the worker protocol."""

import asyncio
import hmac
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from aiohttp import web
from aiohttp.typedefs import Handler

from sayline_core.errors import EngineError, InvalidRequest, WorkerLost
from tts_engine.engine.engine import Engine
from tts_engine.worker import protocol
from tts_engine.worker.conversation import Conversation
from tts_engine.worker.watchdog import Watchdog

_CLOSE_TIMEOUT_S = 1.0
# The longest recording fits, and so does the longest text with every character escaped.
_MAX_MESSAGE = 2**21
# A description or a transcript, escaped for JSON and for a URL, can take 16 bytes a character.
_MAX_LINE = 32768
_PUBLIC = ("/health", "/metrics")


@dataclass(frozen=True)
class TcpBind:
    """Where a worker takes other machines' utterances."""

    host: str
    port: int
    secret: str | None = field(default=None, repr=False)


class WorkerServer:
    def __init__(self, engine: Engine, watchdog: Watchdog | None = None) -> None:
        self._engine = engine
        self._watchdog = watchdog or Watchdog()
        self._draining = False
        self._conversations = 0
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
                return _refusal(WorkerLost("the worker runs another version of Sayline"))
            return await handler(request)

        app = self._app()
        app.middlewares.append(guard)
        app.add_routes([web.get("/health", self._health), web.get("/metrics", self._metrics)])
        return app

    def _app(self) -> web.Application:
        app = web.Application(handler_args={"max_line_size": _MAX_LINE})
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
        """A full worker is healthy: a slot may be free long before a balancer asks again."""
        try:
            self._check_ready()
        except EngineError as error:
            return web.json_response({"status": "unavailable", "reason": str(error)}, status=503)
        return web.json_response({"status": "ok"})

    async def _status(self, _: web.Request) -> web.Response:
        try:
            self._check_ready()
            return web.json_response(asdict(await self._engine.status()))
        except EngineError as error:
            return _refusal(error)

    async def _metrics(self, _: web.Request) -> web.Response:
        try:
            status = await self._engine.status()
        except EngineError as error:
            return _refusal(error)
        gauges = [
            (
                "sayline_engine_seats_used",
                "Utterances that the engine holds",
                status.active_requests,
            ),
            ("sayline_engine_seats", "Utterances that it can hold", status.max_concurrent),
        ]
        lines = (
            f"# HELP {n} {about}.\n# TYPE {n} gauge\n{n} {value}\n" for n, about, value in gauges
        )
        content_type = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body="".join(lines).encode(), headers={"Content-Type": content_type})

    async def _drain(self, _: web.Request) -> web.Response:
        """Take no more utterances, and answer once the last has ended."""
        self._draining = True
        if self._conversations:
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
        self._conversations += 1
        try:
            await self._converse(request, socket)
        except EngineError as error:
            if self._engine.stopped.is_set():
                error = WorkerLost(str(error))
            if not socket.prepared:
                return _refusal(error)
            with suppress(ConnectionError, TimeoutError):
                async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                    await socket.send_str(protocol.dump_error(error))
        except (ConnectionError, TimeoutError):
            if not socket.prepared:
                return web.Response(status=400)  # the client has left, which is how it cancels
            if request.transport:
                request.transport.abort()  # a close would wait for it to read what it was sent
        finally:
            self._conversations -= 1
            if not self._conversations:
                self._idle.set()
        return socket

    async def _converse(self, request: web.Request, socket: web.WebSocketResponse) -> None:
        self._check_ready()
        conversation = Conversation(socket)
        asked = request.query.get("request", "")
        wanted = protocol.parse_request(asked, conversation.load_reference)
        async with self._engine.speak(wanted) as utterance:
            await socket.prepare(request)
            await conversation.run(utterance, self._watchdog)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._engine.released(), _CLOSE_TIMEOUT_S)


def worker_app(engine: Engine) -> web.Application:
    return WorkerServer(engine).private_app()


def _refusal(error: EngineError) -> web.Response:
    status = 400 if isinstance(error, InvalidRequest) else 503
    return web.Response(status=status, headers={protocol.ERROR_HEADER: protocol.dump_error(error)})
