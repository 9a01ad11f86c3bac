"""The bounded queue of frames that wait to be written to a WebSocket."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp import ClientWebSocketResponse, WSCloseCode, web

from media_server.transports.websocket.dialect import Frame
from sayline_core.tasks import background

Socket = web.WebSocketResponse | ClientWebSocketResponse

_CLOSE_TIMEOUT_S = 1.0
_MAX_REASON_BYTES = 120
_TOO_SLOW = WSCloseCode.POLICY_VIOLATION, "events were not read in time"


class Outbox:
    """Writes frames in order. A peer that falls `limit` behind gets no more, and is cut off.

    The limit is in the units of `size_of`, which by default are bytes or characters.
    """

    def __init__(
        self,
        limit: int = 2**20,
        size_of: Callable[[Frame], int] = len,
        send_timeout_s: float | None = None,
    ) -> None:
        self.limit = limit
        self.has_overflowed = False
        self._size_of = size_of
        self._send_timeout_s = send_timeout_s
        self._frames: deque[Frame] = deque()
        self._unsent = 0
        self._sent_frames = 0
        self._has_work = asyncio.Event()
        self._progress = asyncio.Event()
        # The close code and its reason, once no more frames are taken.
        self._closing: tuple[WSCloseCode, str] | None = None

    def put(self, frame: Frame) -> None:
        """Never waits. Once the outbox has finished, the frame is dropped."""
        if self._closing:
            return
        if self._unsent >= self.limit:
            self.has_overflowed = True
            self.finish(*_TOO_SLOW)
        else:
            self._frames.append(frame)
            self._unsent += self._size_of(frame)
            self._has_work.set()

    async def send(self, frame: Frame) -> None:
        """Waits until the frame is written, or raises `ConnectionError`. Give it a timeout."""
        position = self._sent_frames + len(self._frames)
        self.put(frame)
        while self._sent_frames <= position:
            if self._closing:
                raise ConnectionResetError
            self._progress.clear()
            await self._progress.wait()

    def finish(self, code: WSCloseCode, reason: str = "") -> None:
        """Closes the socket after the frames that are queued. Only the first call counts."""
        self._closing = self._closing or (code, reason)
        self._has_work.set()
        self._progress.set()

    @asynccontextmanager
    async def writing_to(self, socket: web.WebSocketResponse) -> AsyncIterator[asyncio.Task[None]]:
        """Gives the task that writes. On leaving, the peer has a moment to read what is left."""
        async with background(self._write(socket), "socket writer") as writer:
            try:
                yield writer
            finally:
                self.finish(WSCloseCode.INTERNAL_ERROR)  # only a bug leaves it unfinished
                await asyncio.wait([writer], timeout=_CLOSE_TIMEOUT_S)
                await self._close(socket)

    async def _write(self, socket: web.WebSocketResponse) -> None:
        timeout_s = self._send_timeout_s
        with suppress(ConnectionError, TimeoutError):
            while self._frames or not self._closing:
                await self._has_work.wait()
                self._has_work.clear()
                while self._frames:
                    frame = self._frames[0]
                    sending = send_frame(socket, frame)
                    await (asyncio.wait_for(sending, timeout_s) if timeout_s else sending)
                    self._unsent -= self._size_of(self._frames.popleft())
                    self._sent_frames += 1
                    self._progress.set()
        self.finish(*_TOO_SLOW)  # this counts only if a write failed
        await self._close(socket)

    async def _close(self, socket: web.WebSocketResponse) -> None:
        assert self._closing
        await close_socket(socket, *self._closing)


def send_frame(socket: Socket, frame: Frame) -> Awaitable[None]:
    return socket.send_bytes(frame) if isinstance(frame, bytes) else socket.send_str(frame)


async def close_socket(socket: web.WebSocketResponse, code: int, reason: str) -> None:
    """Waits briefly for the peer's own close frame, unless another task is reading the socket."""
    message = reason.encode("ascii", "replace")[:_MAX_REASON_BYTES]
    with suppress(TimeoutError):
        async with asyncio.timeout(_CLOSE_TIMEOUT_S):
            await socket.close(code=code, message=message, drain=False)
