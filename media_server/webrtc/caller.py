"""The caller's end of a WebRTC call, driven by a program. Benchmarks and tests call with it."""

import asyncio
import json
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import aiohttp
import numpy as np
from aiortc import RTCSessionDescription
from aiortc.rtp import RtpPacket

from media_server.leg import CALLER_RATE, PACKET_S, Event
from media_server.webrtc.peer import Peer
from media_server.webrtc.ports import Network, Ports
from media_server.webrtc.track import PacedTrack
from tts_engine.interface import Pcm

_PACKET_SAMPLES = round(CALLER_RATE * PACKET_S)
_MOST_PACKETS = round(600 / PACKET_S)
_MOST_EVENTS = 10_000


@dataclass(frozen=True)
class Received:
    at: float
    rtp_time: int
    pcm: Pcm


class Caller:
    """Stays on loopback. Audio is at `CALLER_RATE` both ways, and times are `time.monotonic`."""

    def __init__(self) -> None:
        self.id = ""
        self.events: deque[Event] = deque(maxlen=_MOST_EVENTS)
        self.received: deque[Received] = deque(maxlen=_MOST_PACKETS)
        self._microphone = np.zeros(0, np.int16)
        self._began: asyncio.Future[float] | None = None
        self._news = asyncio.Event()
        self._opened = asyncio.Event()
        self.peer = Peer(PacedTrack(self._pull, CALLER_RATE), self._record, Ports(Network()))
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

    async def expect(self, type: str, timeout: float = 30.0, **fields: Any) -> Event:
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
        packet, self._microphone = np.split(self._microphone, [_PACKET_SAMPLES])
        return np.pad(packet, (0, _PACKET_SAMPLES - len(packet)))

    def _record(self, pcm: Pcm, packet: RtpPacket) -> None:
        self.received.append(Received(time.monotonic(), packet.timestamp, pcm))

    def _note(self, message: str) -> None:
        self.events.append(json.loads(message))
        self._news.set()


@asynccontextmanager
async def dial(session: aiohttp.ClientSession) -> AsyncIterator[Caller]:
    """Call the server at the session's base URL."""
    caller = Caller()
    try:
        body = {"type": "offer", "sdp": await caller.offer()}
        async with session.post("/v1/calls", json=body, raise_for_status=True) as response:
            answer = await response.json()
        caller.id = answer["id"]
        await caller.accept(answer["sdp"])
        yield caller
    finally:
        await caller.close()
