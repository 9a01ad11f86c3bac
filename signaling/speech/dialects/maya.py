"""Maya's WebSocket, `/v1/tts/stream`, on which several contexts speak at once."""

import asyncio
import base64
import struct
from typing import Any, Literal

from aiohttp import web
from pydantic import Field

from sayline_core.errors import ApiError, InvalidRequest
from signaling.http.bodies import RequestModel, parse_object, validate
from signaling.http.policy import Policy
from signaling.speech.fields import MAX_SPEECH_BYTES, MAYA_FRAME_S, SpeechOptions, Text
from signaling.speech.job import SAMPLE_RATE, TextInput
from signaling.speech.requests import Requests
from signaling.speech.sockets import Message, Socket, accept
from signaling.speech.synthesis import Synthesis

_MAX_CONTEXTS = 8
_METADATA = {
    "type": "metadata",
    "sample_rate": SAMPLE_RATE,
    "encoding": "pcm_s16le",
    "channels": 1,
    "max_contexts": _MAX_CONTEXTS,
    "languages": [],  # they go with the voices
}
# Maya's words for those of our codes that it does not share.
_CODES = {
    "internal_error": "internal",
    "request_exists": "invalid_request",
    "slow_reader": "slow_consumer",
    "storage_failed": "internal",
    "synthesis_failed": "internal",
}
_CUT_OFF = {"max_frames": "max_frames", "length_guard": "cap_guard"}


class _Addressed(RequestModel):
    context_id: str | None = Field(
        None, min_length=1, max_length=128, description="Names one speak, and its replies."
    )


class MayaMessage(_Addressed):
    type: Literal["speak", "cancel", "ping"]


class MayaSpeak(SpeechOptions):
    text: Text
    binary: bool = Field(False, description="Whether audio comes in binary frames, or as base64.")


def add_maya_routes(routes: web.RouteTableDef, requests: Requests) -> None:
    @routes.get("/v1/tts/stream", allow_head=False)
    @Policy(max_message_bytes=MAX_SPEECH_BYTES, status=101)
    async def stream(request: web.Request) -> web.WebSocketResponse:
        """A WebSocket that speaks up to eight texts at once, as Maya's server does."""
        async with accept(request, requests) as socket, asyncio.TaskGroup() as tasks:
            session = _Session(socket, tasks)
            await socket.send_or_drop(_METADATA)
            async for data in socket.messages():
                await session.receive(data)
        return socket.response


class _Session:
    def __init__(self, socket: Socket, tasks: asyncio.TaskGroup) -> None:
        self._socket = socket
        self._tasks = tasks
        self._contexts: dict[str, tuple[Synthesis, asyncio.Task[None]]] = {}

    async def receive(self, data: str | bytes) -> None:
        id = None
        try:
            fields = parse_object(data)
            id = validate(_Addressed, fields).context_id  # first, so that any error can name it
            match validate(MayaMessage, fields).type:
                case "speak":
                    self._start(id, fields)
                case "cancel" if id in self._contexts:
                    synthesis, task = self._contexts[id]
                    synthesis.cancel()
                    await asyncio.wait([task])  # the next message may want its id, or its slot
                case "ping":
                    await self._socket.send_or_drop(
                        {"type": "pong"} | ({"context_id": id} if id else {})
                    )
        except ApiError as error:
            await self._socket.send_or_drop(_error(id, error))

    def _start(self, id: str | None, fields: dict[str, Any]) -> None:
        if id is None:
            raise InvalidRequest("speak needs a context_id")
        if id in self._contexts:
            raise InvalidRequest(f"the context {id!r} is still speaking; use another context_id")
        if len(self._contexts) >= _MAX_CONTEXTS:
            raise ApiError("too_many_contexts", f"a socket takes {_MAX_CONTEXTS} contexts at once")
        speak = validate(MayaSpeak, fields)
        synthesis = self._socket.open(speak.to_job(), TextInput(speak.text))
        task = self._tasks.create_task(self._speak(id, synthesis, speak.binary))
        self._contexts[id] = synthesis, task

    async def _speak(self, id: str, synthesis: Synthesis, binary: bool) -> None:
        prefix = struct.pack("<I", len(id.encode())) + id.encode()

        async def send(pcm: bytes) -> None:
            if binary:
                await self._socket.send(prefix + pcm)
            else:
                audio = base64.b64encode(pcm).decode()
                await self._socket.send({"type": "audio", "context_id": id, "audio": audio})

        try:
            await synthesis.stream(send)
        except ApiError as error:
            cancelled = error.code == "request_cancelled"
            last_message = _end(id, synthesis, "cancelled") if cancelled else _error(id, error)
        else:
            cut_off = (word for code, word in _CUT_OFF.items() if code in synthesis.record.warnings)
            last_message = _end(id, synthesis, next(cut_off, "aeos"))
        await self._socket.send_or_drop(last_message)
        del self._contexts[id]


def _end(id: str, synthesis: Synthesis, reason: str) -> Message:
    record = synthesis.record
    return {
        "type": "end",
        "context_id": id,
        "reason": reason,
        "frames": round(record.audio_s / MAYA_FRAME_S),
        "audio_s": round(record.audio_s, 3),
        "ttfa_ms": record.first_audio_ms,
        "request_id": record.id,
    }


def _error(id: str | None, error: ApiError) -> Message:
    code = _CODES.get(error.code, error.code)
    return {"type": "error", "context_id": id, "code": code, "error": str(error)}
