"""The caller's end of a WebRTC call, driven by a program. Benchmarks and tests call with it."""

import asyncio
import json
import random
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import aiohttp
import numpy as np
from aiortc import RTCSessionDescription
from aiortc.rtp import is_rtcp

from media_server.call.leg import CALLER_RATE, PACKET_S, JsonEvent
from media_server.rtp.packet import Packet
from media_server.rtp.track import PacedTrack, Track
from media_server.transports.webrtc.mux import Address, SharedSocket
from media_server.transports.webrtc.peer import Peer
from media_server.transports.webrtc.ports import Network, Ports
from sayline_core.audio.pcm import Pcm

_PACKET_SAMPLES = round(CALLER_RATE * PACKET_S)
_MAX_PACKETS = round(600 / PACKET_S)
_MAX_EVENTS = 10_000


@dataclass(frozen=True)
class Received:
    at: float
    rtp_time: int
    pcm: Pcm


class Surroundings(Protocol):
    """What lies between a caller's loudspeaker and its microphone."""

    def play(self, packet: Received) -> None: ...

    def capture(self, now: float) -> Pcm:
        """The `PACKET_S` of sound that reached the microphone up to `now`."""


class Loss:
    """Drops a share of the audio on the wire, where it leaves gaps in the sequence numbers."""

    def __init__(self, share: float, seed: int) -> None:
        self._share = share
        self._chance = random.Random(seed)
        self.packets = self.dropped = 0

    def drops(self, datagram: bytes) -> bool:
        # RFC 7983 tells RTP from STUN and DTLS by the first byte, which SRTP leaves in the clear.
        if not 128 <= datagram[0] < 192 or is_rtcp(datagram):
            return False
        dropped = self._chance.random() < self._share
        self.packets += 1
        self.dropped += dropped
        return dropped


class _LossyPorts(Ports):
    def __init__(self, loss: Loss) -> None:
        super().__init__(Network(), timed=True)
        self._loss = loss

    async def take(self) -> list[SharedSocket]:
        sockets = await super().take()
        for socket in sockets:
            socket.send = partial(self._send, socket.send)  # type: ignore[method-assign]
        return sockets

    def _send(self, send: Callable[[bytes, Address], None], data: bytes, address: Address) -> None:
        if not self._loss.drops(data):
            send(data, address)


class Caller:
    """Stays on loopback. Audio is at `CALLER_RATE` both ways, and times are `time.monotonic`."""

    def __init__(self, loss: Loss | None = None, track: Track | None = None) -> None:
        """A `track` takes the place of the microphone."""
        self.id = ""
        self.surroundings: Surroundings | None = None
        self.events: deque[JsonEvent] = deque(maxlen=_MAX_EVENTS)
        # The same events, each with the time of its arrival.
        self.arrivals: deque[tuple[float, JsonEvent]] = deque(maxlen=_MAX_EVENTS)
        self.received: deque[Received] = deque(maxlen=_MAX_PACKETS)
        self._microphone = np.zeros(0, np.int16)
        self._began: asyncio.Future[float] | None = None
        self._news = asyncio.Event()
        self._opened = asyncio.Event()
        ports = _LossyPorts(loss) if loss else Ports(Network(), timed=True)
        self.peer = Peer(track or PacedTrack(self._pull, CALLER_RATE), self._record, ports)
        self.channel = self.peer.connection.createDataChannel("events")
        self.channel.on("open", self._opened.set)
        self.channel.on("message", self._note)

    async def offer(self) -> str:
        await self.peer.bind()
        await self.peer.connection.setLocalDescription()
        return self.peer.connection.localDescription.sdp

    async def accept(self, answer: str, timeout: float = 10.0) -> None:
        await self.peer.connection.setRemoteDescription(RTCSessionDescription(answer, "answer"))
        await asyncio.wait_for(self._opened.wait(), timeout)

    async def close(self) -> None:
        await self.peer.connection.close()

    def send(self, type: str, **fields: Any) -> None:
        self.channel.send(json.dumps({"type": type, **fields}))

    async def talk(self, pcm: Pcm) -> float:
        """Start on `pcm`, and return the time at which its first sample counts as spoken.

        A microphone can send a packet only once all of it has been spoken.
        """
        self._microphone = pcm
        self._began = asyncio.get_running_loop().create_future()
        return await asyncio.wait_for(self._began, 5.0) - PACKET_S

    async def expect(self, type: str, timeout: float = 30.0, **fields: Any) -> JsonEvent:
        """The first event of this type with these fields, whether it has come yet or not."""
        wanted = {"type": type, **fields}.items()
        async with asyncio.timeout(timeout):
            while not (found := [event for event in self.events if wanted <= event.items()]):
                self._news.clear()
                await self._news.wait()
        return found[0]

    def _pull(self) -> Pcm:
        if self._began and not self._began.done():
            self._began.set_result(time.monotonic())
        # Not `np.split` and `np.pad`, which together cost as much as encoding the packet.
        packet, spoken = np.zeros(_PACKET_SAMPLES, np.int16), self._microphone[:_PACKET_SAMPLES]
        packet[: len(spoken)] = spoken
        self._microphone = self._microphone[_PACKET_SAMPLES:]
        if self.surroundings:
            mixed = packet.astype(np.int32) + self.surroundings.capture(time.monotonic())
            packet = mixed.clip(-32768, 32767).astype(np.int16)
        return packet

    def _record(self, pcm: Pcm, packet: Packet) -> None:
        self.received.append(Received(time.monotonic(), packet.timestamp, pcm))
        if self.surroundings:
            self.surroundings.play(self.received[-1])

    def _note(self, message: str) -> None:
        self.events.append(json.loads(message))
        self.arrivals.append((time.monotonic(), self.events[-1]))
        self._news.set()


@asynccontextmanager
async def dial(
    session: aiohttp.ClientSession,
    loss: Loss | None = None,
    track: Track | None = None,
    timeout: float = 10.0,
) -> AsyncIterator[Caller]:
    """Call the server at the session's base URL."""
    caller = Caller(loss, track)
    try:
        body = {"type": "offer", "sdp": await caller.offer()}
        async with session.post("/v1/calls", json=body, raise_for_status=True) as response:
            answer = await response.json()
        caller.id = answer["id"]
        await caller.accept(answer["sdp"], timeout)
        yield caller
    finally:
        await caller.close()
