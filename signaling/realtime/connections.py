"""A session's clients. Each stands between a transport's leg and the call, and translates."""

import asyncio
import logging
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import numpy as np
from aiohttp import web

from media_server.call.events import CallEnded, Event
from media_server.call.leg import CallHandler, CallLeg, PacketLeg
from media_server.transports.websocket.dialect import Frame, Message, ParsedFrame
from media_server.transports.websocket.leg import SocketLeg
from media_server.transports.websocket.plain import Plain
from sayline_core.audio.pcm import Pcm
from sayline_core.errors import ApiError
from sayline_core.tasks import Tasks
from signaling.realtime.fields import Json
from signaling.realtime.session import Session, server_event
from signaling.realtime.settings import PCM_RATE

logger = logging.getLogger(__name__)

# 15 MiB of audio, in base64.
MAX_MESSAGE_BYTES = 21 * 2**20
# Events are taken in turn, and a client that gets this far ahead is cut off.
_MAX_WAITING_BYTES, _MAX_WAITING_EVENTS = 2 * MAX_MESSAGE_BYTES, 10_000
_BYTES_PER_S = 8 * 2**20
_MAX_SIDEBANDS = 8
_DRAIN_TIMEOUT_S = 2.0


class _EventsOnly(Plain):
    def read(self, frame: Frame) -> ParsedFrame:
        return Message(frame if isinstance(frame, str) else frame.decode(errors="replace"))

    def event(self, event: Json) -> Frame:
        """`call.ended` is only for the leg, which closes the socket with a code to match."""
        return "" if event["type"] == "call.ended" else super().event(event)


def socket_leg() -> SocketLeg:
    return SocketLeg(_EventsOnly("pcm", PCM_RATE))


class _Client(ABC):
    """A client is its leg's `CallHandler`, and gives the session its messages one at a time."""

    def __init__(self, leg: CallLeg) -> None:
        self._leg = leg
        self._messages: asyncio.Queue[str | bytes] = asyncio.Queue(_MAX_WAITING_EVENTS)
        self._waiting_bytes = 0
        self._tasks = Tasks(self._fail)

    def join(self, session: Session) -> None:
        self._session = session
        session.join(self._leg.send)
        self._tasks.start(self._take_in_turn(), "realtime client")

    def receive(self, message: str | bytes) -> None:
        if self._messages.full() or self._waiting_bytes + len(message) > _MAX_WAITING_BYTES:
            self.end("protocol_error")
        else:
            self._waiting_bytes += len(message)
            self._messages.put_nowait(message)

    @abstractmethod
    def end(self, reason: str) -> None: ...

    async def _take_in_turn(self) -> None:
        while True:
            message = await self._messages.get()
            await self._session.take(message, self._leg.send)
            self._waiting_bytes -= len(message)
            self._messages.task_done()
            rest_s = len(message) / _BYTES_PER_S
            await asyncio.sleep(rest_s if rest_s > 0.001 else 0)  # no timer is finer

    def _fail(self, bug: BaseException) -> None:
        logger.error("%s failed", self._session.call.id, exc_info=bug)
        self._session.call.end("error")


class Caller(_Client):
    """The client that has the audio. It is also the call's `CallLeg`."""

    def __init__(self, leg: CallLeg) -> None:
        super().__init__(leg)
        leg.attach(self)
        self.transport, self.sample_rate = leg.transport, leg.sample_rate

    def figures(self) -> dict[str, int]:
        return self._leg.figures() if isinstance(self._leg, PacketLeg) else {}

    def attach(self, line: CallHandler) -> None:
        self._line = line

    def send(self, event: Json) -> None:
        """The session sends Realtime events in place of the call's own."""

    async def close(self) -> None:
        await asyncio.gather(self._tasks.close(), self._leg.close())

    def connected(self, **about: Any) -> None:
        self._line.connected(**about)

    def pull(self) -> Pcm:
        return self._line.pull()

    def hear(self, pcm: Pcm) -> None:
        self._line.hear(pcm)

    def dtmf(self, digit: str) -> None:
        self._line.dtmf(digit)

    def end(self, reason: str) -> None:
        self._line.end(reason)


class SocketCaller(Caller):
    """A `QueueingLeg` that never hears how far its client has played, and so goes by the clock."""

    returned_mark = 0

    def send(self, event: Json) -> None:
        if event["type"] == "call.ended":
            self._leg.send(event)

    def play(self, pcm: Pcm) -> None:
        delta = self._session.responses.audio_delta(pcm)
        self._leg.send(server_event("response.output_audio.delta", **delta))

    def mark(self, number: int) -> None:
        pass

    def clear(self) -> None:
        """A client drops its queue at `speech_started`. Through a mere pause, that plays out."""


class Sideband(_Client):
    """A second client, with events and no audio. Its leaving does not end the call."""

    def __init__(self) -> None:
        super().__init__(leg := socket_leg())
        leg.attach(self)
        self._socket_leg = leg
        self._has_ended = False

    async def serve(
        self, session: Session, socket: web.WebSocketResponse, request: web.Request
    ) -> None:
        if len(session.clients) > _MAX_SIDEBANDS:
            raise ApiError("queue_full", f"a call takes at most {_MAX_SIDEBANDS} sidebands")
        self.join(session)
        unsubscribe = session.call.subscribe(self._on_event)
        try:
            await socket.prepare(request)
            await self._socket_leg.serve(socket)
            with suppress(TimeoutError):  # a back end may well send its events and leave
                await asyncio.wait_for(self._messages.join(), _DRAIN_TIMEOUT_S)
        finally:
            unsubscribe()
            session.clients.remove(self._leg.send)
            await self._tasks.close()

    def connected(self, **about: Any) -> None:
        pass

    def pull(self) -> Pcm:
        return np.zeros(0, np.int16)

    def hear(self, pcm: Pcm) -> None:
        pass

    def dtmf(self, digit: str) -> None:
        pass

    def end(self, reason: str) -> None:
        if not self._has_ended:
            self._has_ended = True
            self._leg.send({"type": "call.ended", "reason": reason})
            self._tasks.start(self._leg.close(), "realtime close")

    def _on_event(self, event: Event) -> None:
        if isinstance(event, CallEnded):
            self.end(event.reason)
