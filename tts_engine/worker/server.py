"""Serves an `Engine` by the worker protocol."""

import asyncio
import json
from contextlib import suppress
from dataclasses import asdict

from aiohttp import web

from tts_engine.engine import Engine
from tts_engine.interface import Chunk, InvalidRequest, SpeechError, Utterance
from tts_engine.worker import protocol

_CLOSE_TIMEOUT_S = 1.0


def worker_app(engine: Engine) -> web.Application:
    async def status(_: web.Request) -> web.StreamResponse:
        try:
            return web.json_response(asdict(await engine.status()))
        except SpeechError as error:
            return _refusal(error)

    async def speak(request: web.Request) -> web.StreamResponse:
        socket = web.WebSocketResponse(compress=False, autoclose=False, timeout=_CLOSE_TIMEOUT_S)
        try:
            wanted = protocol.parse_request(request.query.get("request", ""))
            async with engine.speak(wanted) as utterance:
                await socket.prepare(request)
                await _converse(socket, utterance)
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

    # A described voice, escaped for JSON and again for a URL, can take 16 bytes a character.
    app = web.Application(handler_args={"max_line_size": 16384})
    app.add_routes([web.get("/status", status), web.get("/speak", speak)])
    return app


def _refusal(error: SpeechError) -> web.Response:
    status = 400 if isinstance(error, InvalidRequest) else 503
    return web.Response(status=status, headers={protocol.ERROR_HEADER: protocol.dump_error(error)})


async def _converse(socket: web.WebSocketResponse, utterance: Utterance) -> None:
    """Until the client closes, or either direction fails."""
    try:
        async with asyncio.TaskGroup() as tasks:
            sending = tasks.create_task(_send(socket, utterance))
            async for message in socket:
                _apply(message.data, utterance)
            sending.cancel()
    except* (SpeechError, ConnectionError) as failures:
        raise failures.exceptions[0] from None


async def _send(socket: web.WebSocketResponse, utterance: Utterance) -> None:
    async for item in utterance:
        if isinstance(item, Chunk):
            await socket.send_bytes(protocol.dump_chunk(item))
        else:
            await socket.send_json({"type": "notice", **asdict(item)})
    await socket.send_json({"type": "done"})


def _apply(data: str, utterance: Utterance) -> None:
    try:
        message = json.loads(data)
        if "text" in message:
            utterance.add_text(message["text"])
        if message.get("end"):
            utterance.end_text()
        if "played" in message:
            utterance.report_played(int(message["played"]))
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise InvalidRequest(f"malformed message: {error}") from error
