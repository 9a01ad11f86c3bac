"""The outgoing audio, whose pace is also the call's clock."""

from collections.abc import Callable
from typing import Protocol

from media_server.rtp.codecs import OPUS, Codec
from media_server.rtp.ticker import Ticker, choose_ticker
from sayline_core.audio.pcm import Pcm

# Takes a payload, and its time in packets from any origin.
Send = Callable[[bytes, int], None]


class Track(Protocol):
    def start(self, send: Send | None, codec: Codec) -> None:
        """There is no `send` if the other end does not listen."""

    def expect_loss(self, percent: int) -> None: ...

    def stop(self) -> None: ...


class PacedTrack:
    """Pulls, encodes and sends a packet on each tick, with no task or queue in between."""

    def __init__(self, pull: Callable[[], Pcm], sample_rate: int) -> None:
        self._pull = pull
        self._sample_rate = sample_rate
        self._ticker: Ticker | None = None

    def start(self, send: Send | None, codec: Codec = OPUS) -> None:
        self._send = send
        self._encoder = codec.new_encoder(self._sample_rate)
        self._ticker = choose_ticker()
        self._ticker.add(self._tick)

    def expect_loss(self, percent: int) -> None:
        self._encoder.expect_loss(percent)

    def stop(self) -> None:
        if self._ticker is not None:
            self._ticker.discard(self._tick)

    def _tick(self, index: int) -> None:
        pcm = self._pull()
        if self._send:
            self._send(self._encoder.encode(pcm), index)
