"""A simulated carrier: it queues, plays in real time, and returns marks. No I/O, no clock."""

import random
from collections import deque
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from media_server.audio.pcm_codec import PcmCodec
from media_server.call.leg import PACKET_S
from media_server.transports.websocket.dialect import Frame
from sayline.bench.simulators.carrier_scripts import Clear, Order, Script
from sayline_core.audio.pcm import Pcm

T = TypeVar("T")

JITTER_S = 0.06
_MAX_PACKETS = round(600 / PACKET_S)


class Played(NamedTuple):
    at: float
    # A whole packet, filled up with silence, as it is on the wire.
    data: bytes


class _Path(Generic[T]):
    """One direction of a TCP connection. Items get random delays, and stay in order."""

    def __init__(self, delay_s: float, jitter_s: float, chance: random.Random) -> None:
        self._delay_s, self._jitter_s, self._chance = delay_s, jitter_s, chance
        self._under_way: deque[tuple[float, T]] = deque()
        self._last_at = -float("inf")

    @property
    def next_at(self) -> float:
        return self._under_way[0][0] if self._under_way else float("inf")

    def put(self, thing: T, now: float) -> None:
        at = now + self._delay_s + self._chance.uniform(0, self._jitter_s)
        self._last_at = max(self._last_at, at)
        self._under_way.append((self._last_at, thing))

    def take(self, now: float) -> Iterator[tuple[float, T]]:
        while self.next_at <= now:
            yield self._under_way.popleft()


class Exchange:
    """`delay_s` and up to `jitter_s` more are added to each frame, in both directions."""

    def __init__(
        self,
        script: Script,
        now: float,
        *,
        delay_s: float = 0.0,
        jitter_s: float = JITTER_S,
        seed: int = 0,
    ) -> None:
        self._script = script
        self._codec = codec = PcmCodec(script.encoding, script.rate)
        self._silence = codec.encode(np.zeros(round(PACKET_S * script.rate), np.int16))
        chance = random.Random(seed)
        self._down: _Path[Order] = _Path(delay_s, jitter_s, chance)
        self._up: _Path[Frame] = _Path(delay_s, jitter_s, chance)
        self._queue: deque[bytes | str] = deque()
        self._microphone = b""
        self._tick_at = now
        # How long the queue has been empty in mid-utterance, or None between utterances.
        self._dry_s: float | None = None
        self.played: deque[Played] = deque(maxlen=_MAX_PACKETS)
        # When each clear took effect, and how long each gap was.
        self.clears: list[float] = []
        self.gaps: list[float] = []
        self.max_queued_s = 0.0

    @property
    def next_at(self) -> float:
        """When `advance` will next have something to do."""
        return min(self._tick_at, self._up.next_at)

    def receive(self, frame: Frame, now: float) -> None:
        if (order := self._script.read(frame)) is not None:
            self._down.put(order, now)

    def send(self, frame: Frame, now: float) -> None:
        self._up.put(frame, now)

    def talk(self, pcm: Pcm) -> float:
        """Gives the time at which the first sample counts as spoken: a packet before it is sent."""
        self._microphone = self._codec.encode(pcm)
        return self._tick_at - PACKET_S

    def expect_utterance(self) -> None:
        """Do not count the silence before the next audio as a gap."""
        self._dry_s = None

    def advance(self, now: float) -> list[Frame]:
        """Gives the frames that have reached the server by now."""
        while self._tick_at <= now:
            self._tick(self._tick_at)
            self._tick_at += PACKET_S
        return [frame for _, frame in self._up.take(now)]

    def _tick(self, now: float) -> None:
        for at, order in self._down.take(now):
            if isinstance(order, Clear):
                self._clear(at)
            else:
                self._queue.append(order)
        queued = sum(len(item) for item in self._queue if isinstance(item, bytes))
        self.max_queued_s = max(self.max_queued_s, queued / len(self._silence) * PACKET_S)
        self._play(now)
        size = len(self._silence)
        spoken, self._microphone = self._microphone[:size], self._microphone[size:]
        self.send(self._script.media(spoken + self._silence[len(spoken) :]), now)

    def _clear(self, now: float) -> None:
        for frame in self._script.cleared([item for item in self._queue if isinstance(item, str)]):
            self.send(frame, now)
        self._queue.clear()
        self._dry_s = None
        self.clears.append(now)

    def _play(self, now: float) -> None:
        """A mark that follows this packet waits for the next tick, when the packet is over."""
        data = b""
        while self._queue and (room := len(self._silence) - len(data)):
            item = self._queue.popleft()
            if isinstance(item, str):
                self.send(self._script.played(item), now)
                continue
            data += item[:room]
            if len(item) > room:
                self._queue.appendleft(item[room:])
        if data:
            if self._dry_s:
                self.gaps.append(self._dry_s)
            self._dry_s = 0.0
        if self._dry_s is not None:
            self._dry_s += PACKET_S * (1 - len(data) / len(self._silence))
        self.played.append(Played(now, data + self._silence[len(data) :]))
