"""The `CallLeg` for a caller on a WebSocket, in any dialect."""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from typing import Any

from aiohttp import WSCloseCode, WSMessage, WSMsgType, web

from media_server.call.leg import CallHandler, Event
from media_server.rtp.ticker import choose_ticker
from media_server.transports.websocket.dialect import (
    Audio,
    BadFrame,
    Dialect,
    Digit,
    Frame,
    Ignored,
    Mark,
    Message,
    Stop,
)
from media_server.transports.websocket.intake import Intake
from sayline_core.audio.pcm import Pcm

logger = logging.getLogger(__name__)

# A caller that leaves this much unread is cut off.
_MAX_UNSENT = 1 << 20
_FLUSH_TIMEOUT_S = 1.0
# The burst leaves room for all that a stalled connection can have held up before it times out.
_FRAMES_PER_S, _BURST_FRAMES = 1000, 6000
_PIECE_S = 0.1
_CLOSE_CODES = {
    "protocol_error": WSCloseCode.POLICY_VIOLATION,
    "rate_limited": WSCloseCode.POLICY_VIOLATION,
    "slow_reader": WSCloseCode.POLICY_VIOLATION,
    "error": WSCloseCode.INTERNAL_ERROR,
    "shutdown": WSCloseCode.GOING_AWAY,
}


def frame_in(message: WSMessage) -> Frame | None:
    """None once the socket has closed. Raises `TimeoutError` if a ping went unanswered."""
    if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
        frame: Frame = message.data
        return frame
    if message.type is not WSMsgType.ERROR or isinstance(message.data, ConnectionError):
        return None
    if isinstance(message.data, TimeoutError):
        raise TimeoutError
    raise BadFrame(f"a bad WebSocket frame: {message.data!s:.120}")


class SocketLeg:
    """Also a `QueueingLeg`. Whoever has the socket must `serve` it, or else end the call."""

    def __init__(self, dialect: Dialect) -> None:
        self.transport, self.sample_rate = dialect.transport, dialect.sample_rate
        self.returned_mark = self._last_mark = 0
        self._dialect = dialect
        self._outbox: deque[Frame] = deque()
        self._unsent = 0
        self._news = asyncio.Event()
        self._closing = False
        self._close_code = WSCloseCode.OK
        self._closed = asyncio.Event()
        self._closed.set()
        self._intake = Intake(_FRAMES_PER_S, _BURST_FRAMES)
        self._has_ignored = False
        self._reader: asyncio.Task[None] | None = None

    def attach(self, line: CallHandler) -> None:
        self._line = line

    async def serve(self, socket: web.WebSocketResponse, **about: Any) -> None:
        """Carry the call until it ends, and then close the socket."""
        self._closed.clear()
        writer = asyncio.create_task(self._write(socket), name="socket writer")
        reader = self._reader = asyncio.create_task(self._read(socket), name="socket reader")
        beat = choose_ticker()
        try:
            if not self._closing:
                self._line.connected(**about)
                beat.add(self._tick)
                await asyncio.wait([reader, writer], return_when=asyncio.FIRST_COMPLETED)
        finally:
            beat.discard(self._tick)
            if not self._closing:
                self._line.end("disconnected")
            self._stop()
            try:
                await asyncio.wait([reader, writer], timeout=_FLUSH_TIMEOUT_S)
                # With nobody else reading, this waits for the peer's reply. Otherwise its audio
                # would meet a closed port, and the reset could cost it the last events.
                async with asyncio.timeout(_FLUSH_TIMEOUT_S):
                    await socket.close(code=self._close_code, drain=False)
            except TimeoutError:
                pass
            finally:
                writer.cancel()
                self._closed.set()

    def play(self, pcm: Pcm) -> None:
        self._put(self._dialect.audio(pcm))

    def mark(self, number: int) -> None:
        self._last_mark = number
        self._put(self._dialect.mark(number))

    def clear(self) -> None:
        self._put(self._dialect.clear())

    def send(self, event: Event) -> None:
        if event["type"] == "call.ended":
            self._close_code = _CLOSE_CODES.get(event["reason"], WSCloseCode.OK)
        if frame := self._dialect.event(event):
            self._put(frame)

    async def close(self) -> None:
        self._stop()
        await self._closed.wait()

    def _stop(self) -> None:
        self._closing = True
        self._news.set()
        if self._reader:
            self._reader.cancel()

    def _tick(self, _: int) -> None:
        if self._unsent > _MAX_UNSENT:
            self._line.end("slow_reader")
        else:
            self._line.pull()

    def _put(self, frame: Frame) -> None:
        if not self._closing and self._unsent <= _MAX_UNSENT:
            self._outbox.append(frame)
            self._unsent += len(frame)
            self._news.set()

    async def _write(self, socket: web.WebSocketResponse) -> None:
        with suppress(ConnectionError):
            while self._outbox or not self._closing:
                await self._news.wait()
                self._news.clear()
                while self._outbox:
                    frame = self._outbox.popleft()
                    if isinstance(frame, bytes):
                        await socket.send_bytes(frame)
                    else:
                        await socket.send_str(frame)
                    if self._unsent <= _MAX_UNSENT:  # once a frame may be lost, there is no way on
                        self._unsent -= len(frame)

    async def _read(self, socket: web.WebSocketResponse) -> None:
        try:
            while (frame := frame_in(await socket.receive())) is not None:
                if not await self._take(frame):
                    break
                await asyncio.sleep(0)  # a burst of frames must not hold up the other calls
        except BadFrame as problem:
            logger.warning("Ending a %s call whose peer sent %s", self.transport, problem)
            self._line.end("protocol_error")
        except TimeoutError:
            logger.warning("Ending a %s call whose peer has gone silent", self.transport)
            self._line.end("peer_timeout")
        except Exception:
            logger.exception("A %s call failed", self.transport)
            self._line.end("error")

    async def _take(self, frame: Frame) -> bool:
        """False if that was the last."""
        self._intake.count_frame()
        match self._dialect.read(frame):
            case Audio(data):
                await self._hear(data)
            case Mark(number) if self.returned_mark < number <= self._last_mark:
                self.returned_mark = number
            case Digit(digit):
                self._line.dtmf(digit)
            case Message(text):
                self._line.receive(text)
            case Ignored(what) if not self._has_ignored:
                self._has_ignored = True
                logger.warning("Ignoring %s, and any more such, on a %s call", what, self.transport)
            case Stop():
                return False
        return True

    async def _hear(self, data: bytes) -> None:
        wire = self._dialect.wire
        piece_bytes = round(_PIECE_S * (wire.rate * wire.sample_bytes))
        await self._intake.pass_on(data, wire, piece_bytes, self._line.hear)
