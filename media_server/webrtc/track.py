"""The outgoing audio, whose pace is also the call's clock."""

from collections.abc import Callable
from typing import Protocol

from media_server.audio.opus import OPUS_RATE, OpusEncoder
from media_server.clock import Beat, choose_beat
from media_server.leg import PACKET_S
from tts_engine.interface import Pcm

PACKET_TICKS = round(OPUS_RATE * PACKET_S)

# Takes an Opus packet, and its time in ticks of `OPUS_RATE` from any origin.
Send = Callable[[bytes, int], None]


class Track(Protocol):
    def start(self, send: Send) -> None: ...

    def expect_loss(self, percent: int) -> None: ...

    def stop(self) -> None: ...


class PacedTrack:
    """Pulls, encodes and sends a packet on each beat, with no task or queue in between."""

    def __init__(self, pull: Callable[[], Pcm], sample_rate: int) -> None:
        self._pull = pull
        self._encoder = OpusEncoder(sample_rate)
        self._beat: Beat | None = None

    def start(self, send: Send) -> None:
        self._send = send
        self._beat = choose_beat()
        self._beat.add(self._tick)

    def expect_loss(self, percent: int) -> None:
        self._encoder.expect_loss(percent)

    def stop(self) -> None:
        if self._beat is not None:
            self._beat.discard(self._tick)

    def _tick(self, index: int) -> None:
        self._send(self._encoder.encode(self._pull()), index * PACKET_TICKS)
