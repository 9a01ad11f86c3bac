"""A caller on a loudspeaker, with no echo canceller. No I/O, no clock."""

import numpy as np

from media_server.audio.opus import OPUS_RATE
from media_server.call.leg import CALLER_RATE, PACKET_S
from sayline.bench.simulators.room import Room
from sayline.bench.simulators.webrtc_caller import Received
from sayline_core.audio.pcm import Pcm

# This much of the delay is a playout buffer, which takes up the packets' jitter. The rest is room.
_BUFFER_MS = 60
_PACKET_SAMPLES = round(CALLER_RATE * PACKET_S)
_MAX_AHEAD_SAMPLES = 2 * CALLER_RATE


class Loudspeaker:
    """Plays by RTP time, so the delay from arrival to microphone is steady to the sample."""

    def __init__(self, gain_db: float, delay_ms: float, seed: int) -> None:
        self._room = Room(gain_db, delay_ms - _BUFFER_MS, CALLER_RATE, seed)
        self._coming = np.zeros(_MAX_AHEAD_SAMPLES, np.int16)
        self._captured_at: float | None = None
        # The RTP time of the first sample of `_coming`.
        self._rtp_time: int | None = None
        # Counts the packets that came too late to be played, and so made no echo.
        self.missed = 0

    def play(self, packet: Received) -> None:
        if self._captured_at is None:
            return
        if self._rtp_time is None:
            wait_s = packet.at - self._captured_at + _BUFFER_MS / 1000
            self._rtp_time = packet.rtp_time - _ticks(round(wait_s * CALLER_RATE))
        start = (packet.rtp_time - self._rtp_time) % 2**32 * CALLER_RATE // OPUS_RATE
        if start + len(packet.pcm) > len(self._coming):  # a late one has wrapped round
            self.missed += 1
        else:
            self._coming[start : start + len(packet.pcm)] = packet.pcm

    def capture(self, now: float) -> Pcm:
        self._captured_at = now
        if self._rtp_time is not None:
            self._rtp_time += _ticks(_PACKET_SAMPLES)
        played, rest = np.split(self._coming, [_PACKET_SAMPLES])
        self._coming = np.pad(rest, (0, _PACKET_SAMPLES))
        return self._room.reflect(played)


def _ticks(samples: int) -> int:
    return samples * OPUS_RATE // CALLER_RATE
