"""The outgoing audio track, which is also the call's clock."""

import asyncio
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import av
from aiortc import MediaStreamTrack

from media_server.audio.opus import OPUS_RATE, OpusEncoder
from media_server.leg import PACKET_S
from tts_engine.interface import Pcm

_TIME_BASE = Fraction(1, OPUS_RATE)
_PACKET_TICKS = round(OPUS_RATE * PACKET_S)
# A short stall is caught up with. After a longer one the far end has given up on those packets,
# and a burst would only add delay there, so the clock skips ahead and the speech goes on.
_LONGEST_CATCH_UP_S = 0.2


class PacedTrack(MediaStreamTrack):
    """Packet n is due at the start plus n packet times, so that error never builds up.

    It hands aiortc finished Opus packets, which skips aiortc's stereo encoder and its thread pool.
    """

    kind = "audio"

    def __init__(self, pull: Callable[[], Pcm], sample_rate: int) -> None:
        super().__init__()
        self._pull = pull
        self._encoder = OpusEncoder(sample_rate)
        self._started_at: float | None = None
        self._index = 0

    async def recv(self) -> "av.Packet[Any]":
        now = asyncio.get_running_loop().time()
        if self._started_at is None:
            self._started_at = now
        await asyncio.sleep(self._started_at + self._index * PACKET_S - now)
        late_s = asyncio.get_running_loop().time() - self._started_at - self._index * PACKET_S
        if late_s > _LONGEST_CATCH_UP_S:
            self._index += int(late_s / PACKET_S)
        packet = av.Packet(self._encoder.encode(self._pull()))
        packet.pts, packet.time_base = self._index * _PACKET_TICKS, _TIME_BASE
        self._index += 1
        return packet
