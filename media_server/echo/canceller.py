"""WebRTC's echo canceller, AEC3."""

import numpy as np
from pywebrtc_audio import EchoCanceller

from media_server.echo.tape import Tape
from media_server.leg import CALLER_RATE, PACKET_S
from tts_engine.interface import Pcm

_BLOCK = CALLER_RATE // 100
_PACKET = round(CALLER_RATE * PACKET_S)
# AEC3 finds the exact delay for itself, but must be given each sound before its echo.
_LEAD = 2 * _PACKET


class Canceller:
    def __init__(self, sent: Tape, heard: Tape, lag: int) -> None:
        self._sent, self._heard = sent, heard
        self._aec = EchoCanceller(CALLER_RATE)
        self._lag = lag
        self._waiting = np.zeros(0, np.int16)
        self._ready = np.zeros(_BLOCK, np.int16)

    def cancel(self, pcm: Pcm, lag: int) -> Pcm:
        """Takes what has just been put on the heard tape. Gives as much back, 18 ms late."""
        # Delays mostly change by whole packets, and moving by as much keeps what AEC3 has learned.
        if abs(lag - self._lag) > 0.75 * _PACKET:
            self._lag += round((lag - self._lag) / _PACKET) * _PACKET
        near = np.concatenate([self._waiting, pcm])
        whole = len(near) // _BLOCK * _BLOCK
        near, self._waiting = near[:whole], near[whole:]
        if whole:
            position = self._heard.end - len(self._waiting) - self._lag + _LEAD
            cleaned = self._aec.process(near, self._sent.before(position, whole))
            self._ready = np.concatenate([self._ready, cleaned])
        ready, self._ready = self._ready[: len(pcm)], self._ready[len(pcm) :]
        return ready
