"""Takes a large WebSocket message in pieces, so that no step handles all of it at once.

aiohttp joins, unmasks and decodes a message in one go, and every call of the process waits
meanwhile. So a large message is cut up before aiohttp sees it. Each piece becomes a binary message
of its own, which a relay between processes passes on like any other.
"""

import asyncio
from collections import deque

import numpy as np
from aiohttp import web
from aiohttp.typedefs import Handler

from media_server.transports.websocket.dialect import BadFrame, Frame
from signaling.http.connections import is_relayed
from signaling.http.policy import policy_of
from signaling.http.websockets import is_websocket

# 15 MiB of audio, in base64.
MAX_MESSAGE_BYTES = 21 * 2**20
_PIECE_BYTES = 2**16
# A piece starts with one of these bytes, which UTF-8 never has.
_MORE, _LAST = b"\xfe", b"\xff"
# How far past the present frame one read may go. This bounds the frames in a turn of the loop.
_READ_AHEAD_BYTES = 4096
# From RFC 6455: the first byte of a frame, and the size of the length that may follow the second.
_FINAL, _CONTINUATION, _TEXT, _BINARY = 0x80, 0, 1, 2
_LENGTH_BYTES = {126: 2, 127: 8}

# A whole message, or the pieces of a large one.
ClientMessage = str | bytes | deque[bytes]


def size_of(message: ClientMessage) -> int:
    return sum(map(len, message)) if isinstance(message, deque) else len(message)


@web.middleware
async def split_large_messages(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Must run before a request is relayed. Whoever reads the socket needs a `Collector`."""
    transport = request.transport
    is_realtime = policy_of(request).auth == "key_or_secret" and is_websocket(request)
    if transport is None or is_relayed(request) or not is_realtime:
        return await handler(request)
    transport.set_protocol(_Splitter(request.protocol))
    try:
        return await handler(request)
    finally:
        if not transport.is_closing():  # after a refusal, the connection goes on as HTTP
            transport.set_protocol(request.protocol)


class Collector:
    """Gathers the pieces of each large message, without joining them."""

    def __init__(self) -> None:
        self._pieces: deque[bytes] = deque()
        self._size = 0

    def add(self, frame: Frame) -> ClientMessage | None:
        """Returns None until a message is complete."""
        if isinstance(frame, str) or not frame.startswith((_MORE, _LAST)):
            return frame
        self._size += len(frame) - 1
        if self._size > MAX_MESSAGE_BYTES or len(self._pieces) > MAX_MESSAGE_BYTES // _PIECE_BYTES:
            raise BadFrame(f"a message of more than {MAX_MESSAGE_BYTES} bytes")
        self._pieces.append(frame[1:])
        if frame.startswith(_MORE):
            return None
        pieces, self._pieces, self._size = self._pieces, deque(), 0
        return pieces


class _Splitter(asyncio.BufferedProtocol):
    """Stands between a connection and aiohttp. Small and malformed frames pass unchanged."""

    def __init__(self, inner: asyncio.Protocol) -> None:
        self._inner = inner
        self._buffer = bytearray()
        self._unread = b""
        # Of the present frame: the payload still to come, and the mask of its next four bytes.
        self._left = 0
        self._mask = b""
        self._is_split = self._is_final = False
        # What has not been passed on of a message that is being split. None between such messages.
        self._held: bytearray | None = None

    def get_buffer(self, sizehint: int) -> memoryview:
        self._buffer = bytearray(min(self._left, 4 * _PIECE_BYTES) + _READ_AHEAD_BYTES)
        return memoryview(self._buffer)

    def buffer_updated(self, nbytes: int) -> None:
        self._unread += self._buffer[:nbytes]
        output = bytearray()
        while self._unread and (self._left or self._read_header(output)):
            payload, self._unread = self._unread[: self._left], self._unread[self._left :]
            self._left -= len(payload)
            if self._is_split:
                self._split(payload, output)
            else:
                output += payload
        if output:
            self._inner.data_received(bytes(output))

    def _read_header(self, output: bytearray) -> bool:
        """Returns False if some of the header is still to come."""
        data = self._unread
        if len(data) < 2:
            return False
        length, is_masked = data[1] & 0x7F, data[1] >> 7
        mask_at = 2 + _LENGTH_BYTES.get(length, 0)
        if len(data) < (end := mask_at + 4 * is_masked):
            return False
        self._left = int.from_bytes(data[2:mask_at]) if length in _LENGTH_BYTES else length
        self._mask, self._unread = data[mask_at:end] or bytes(4), data[end:]
        kind, self._is_final = data[0] & ~_FINAL, data[0] >= _FINAL
        if self._held is None:
            is_small = self._is_final and self._left <= _PIECE_BYTES
            self._is_split = kind in (_TEXT, _BINARY) and not is_small
        else:
            self._is_split = kind == _CONTINUATION
        if not self._is_split:
            output += data[:end]
        return True

    def _split(self, payload: bytes, output: bytearray) -> None:
        held = self._held = self._held or bytearray()
        if count := len(payload):
            masks = self._mask * (count // 4 + 2)
            self._mask = masks[count : count + 4]
            unmasked = np.frombuffer(payload, np.uint8) ^ np.frombuffer(masks, np.uint8, count)
            held += unmasked.tobytes()
        while len(held) > _PIECE_BYTES:
            output += _binary_frame(_MORE + held[:_PIECE_BYTES])
            del held[:_PIECE_BYTES]
        if self._is_final and not self._left:
            output += _binary_frame(_LAST + held)
            self._held = None

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._inner.connection_lost(exc)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()


def _binary_frame(payload: bytes) -> bytes:
    return bytes([_FINAL | _BINARY, 127]) + len(payload).to_bytes(8) + payload
