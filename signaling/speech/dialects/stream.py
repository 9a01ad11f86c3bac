"""WebSocket `/v1/audio/stream`. Its audio carries no id, so requests are answered in turn."""

import asyncio
from typing import Any, Literal

from aiohttp import web
from pydantic import Field

from sayline_core.errors import ApiError, InvalidRequest
from signaling.http.bodies import RequestModel, parse_object, validate
from signaling.http.policy import Policy
from signaling.speech.fields import MAX_SPEECH_BYTES, SpeechOptions, TextPart
from signaling.speech.job import TextInput, Then
from signaling.speech.record import RequestRecord
from signaling.speech.requests import Requests
from signaling.speech.sockets import Message, Socket, accept
from signaling.speech.synthesis import Synthesis

# With this many waiting their turn, the socket is not read until one is done.
_MAX_WAITING = 64
TEXT_TIMEOUT_S = 30.0


class StreamMessage(RequestModel):
    type: Literal["speak", "cancel"] = Field("speak", description="cancel stops what was asked.")
    text: TextPart = ""
    more: bool = Field(False, description="Whether the next message adds to this text.")
    flush: bool = Field(False, description="Speak the text so far now. More may follow.")
    request_id: str | None = Field(None, description="For a cancel: the one request to stop.")

    @property
    def then(self) -> Then:
        return "cut" if self.flush else "more" if self.more else "end"


def add_stream_routes(routes: web.RouteTableDef, requests: Requests) -> None:
    @routes.get("/v1/audio/stream", allow_head=False)
    @Policy(max_message_bytes=MAX_SPEECH_BYTES, status=101)
    async def stream(request: web.Request) -> web.WebSocketResponse:
        """A WebSocket that takes text, whole or piecemeal, and gives 24 kHz PCM."""
        async with accept(request, requests) as socket:
            await _Session(socket).run()
        return socket.response


class _Session:
    def __init__(self, socket: Socket) -> None:
        self._socket = socket
        # A refusal waits its turn too, or it would seem to be the end of what is being spoken.
        self._turns: asyncio.Queue[Synthesis | Message | None] = asyncio.Queue(_MAX_WAITING)
        # Whether the next text belongs to the latest request, which is None if it was refused.
        self._more = False
        self._latest: Synthesis | None = None
        self._text_timer: asyncio.TimerHandle | None = None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._answer_in_turn())
            async for data in self._socket.messages():
                if turn := self._receive(data):
                    await self._turns.put(turn)
            self._expect_text(False)
            await self._turns.put(None)

    def _receive(self, data: str | bytes) -> Synthesis | Message | None:
        fields: dict[str, Any] = {}
        try:
            fields = parse_object(data)
            message = validate(StreamMessage, fields)
            if message.type == "cancel":
                self._cancel(message.request_id)
            elif self._more:
                self._continue(message)
            else:
                return self._start(message, validate(SpeechOptions, fields))
        except ApiError as error:
            return self._refuse(error, fields)
        return None

    def _start(self, message: StreamMessage, options: SpeechOptions) -> Synthesis:
        if message.then == "end" and not message.text.strip():
            raise InvalidRequest("text: must not be empty", "text")
        text_input = TextInput()
        text_input.add(message.text, message.then)
        self._latest = self._socket.open(options.to_job(), text_input)
        self._expect_text(not text_input.ended)
        return self._latest

    def _continue(self, message: StreamMessage) -> None:
        if self._latest:
            self._latest.text_input.add(message.text, message.then)
        self._expect_text(message.then != "end")

    def _refuse(self, error: ApiError, fields: dict[str, Any]) -> Message | None:
        """The rest of a text that has lost a part is ignored: it is no request of its own."""
        continued = self._more
        if continued and self._latest:
            self._latest.end(error)
        self._latest = None
        self._expect_text(bool(fields.get("more") or fields.get("flush")) if fields else continued)
        asked_id = fields.get("request_id")
        return None if continued else _error(error, asked_id if type(asked_id) is str else None)

    def _cancel(self, id: str | None) -> None:
        for synthesis in self._socket.running:
            if id in (None, synthesis.record.id):
                synthesis.cancel()
        if id is None or (self._latest and self._latest.record.id == id):
            self._expect_text(False)

    def _expect_text(self, more: bool) -> None:
        self._more = more
        if self._text_timer:
            self._text_timer.cancel()
        if more and self._latest:
            loop = asyncio.get_running_loop()
            self._text_timer = loop.call_later(TEXT_TIMEOUT_S, _stop_waiting, self._latest)

    async def _answer_in_turn(self) -> None:
        while turn := await self._turns.get():
            last_message = await self._speak(turn) if isinstance(turn, Synthesis) else turn
            await self._socket.send_or_drop(last_message)

    async def _speak(self, synthesis: Synthesis) -> Message:
        record = synthesis.record
        announced = False

        async def send(audio: bytes) -> None:
            nonlocal announced
            if not announced:
                announced = True
                await self._socket.send(_announcement(record))
            await self._socket.send(audio)

        try:
            await synthesis.stream(send)
        except ApiError as error:
            if error.code == "request_cancelled":
                return {"status": "cancelled", "request_id": record.id}
            return _error(error, record.id)
        if not announced:  # clients read it before anything else
            await self._socket.send_or_drop(_announcement(record))
        return {"status": "done", "request_id": record.id, "warnings": sorted(record.warnings)}


def _stop_waiting(synthesis: Synthesis) -> None:
    if not synthesis.text_input.ended:
        synthesis.record.warnings.add("text_timeout")
        synthesis.text_input.add("", "end")


def _announcement(record: RequestRecord) -> Message:
    return {"ttfb_ms": round(record.elapsed_s * 1000, 1), "request_id": record.id}


def _error(error: ApiError, id: str | None) -> Message:
    return {"error": str(error), "code": error.code, "param": error.param, "request_id": id}
