"""Removes echo with WebRTC's AEC3, and restores the caller where AEC3 has muted them too."""

import numpy as np
from pywebrtc_audio import EchoCanceller

from media_server.call.leg import CALLER_RATE, PACKET_S
from media_server.echo.path import EchoPath
from media_server.echo.ring_buffer import RingBuffer
from media_server.echo.spectra import BINS, FAINT, FRAME
from sayline_core.audio.pcm import Pcm

_BLOCK = CALLER_RATE // 100
_PACKET = round(CALLER_RATE * PACKET_S)
# AEC3 finds the exact delay for itself, but must be given each sound before its echo.
_LEAD = 2 * _PACKET
# A block to gather its input, and 8 ms inside it.
_LATE = _BLOCK + 128


class Canceller:
    def __init__(self, sent: RingBuffer, heard: RingBuffer, lag: int) -> None:
        self._sent, self._heard = sent, heard
        self._aec = EchoCanceller(CALLER_RATE)
        self._lag = lag
        self._waiting = np.zeros(0, np.int16)
        self._ready = np.zeros(_BLOCK, np.int16)

    def cancel(self, pcm: Pcm, path: EchoPath) -> Pcm:
        """Takes the latest audio of the heard buffer, and returns as much, 18 ms late."""
        # Delays mostly change by whole packets, and moving by as much keeps what AEC3 has learned.
        if abs(path.lag - self._lag) > 0.75 * _PACKET:
            self._lag += round((path.lag - self._lag) / _PACKET) * _PACKET
        near = np.concatenate([self._waiting, pcm])
        whole = len(near) // _BLOCK * _BLOCK
        near, self._waiting = near[:whole], near[whole:]
        if whole:
            position = self._heard.end - len(self._waiting) - self._lag + _LEAD
            cleaned = self._aec.process(near, self._sent.before(position, whole))
            self._ready = np.concatenate([self._ready, cleaned])
        ready, self._ready = self._ready[: len(pcm)], self._ready[len(pcm) :]
        return self._rescue(ready, path)

    def _rescue(self, cleaned: Pcm, path: EchoPath) -> Pcm:
        """AEC3 mutes a caller who is no louder than the echo. Some pitches are theirs alone."""
        raw = self._heard.before(self._heard.end, len(cleaned) + 2 * _LATE)
        left, before = _energy(cleaned), _energy(raw[_LATE:-_LATE])
        if before <= max(4 * left, FAINT * len(cleaned)) or (share := path.callers_share()) is None:
            return cleaned
        bins = np.fft.rfftfreq(len(raw)) * FRAME
        kept = np.fft.rfft(raw) * np.interp(bins, BINS, np.sqrt(share), left=0, right=0)
        wave = np.fft.irfft(kept, len(raw))[_LATE:-_LATE]
        caller: Pcm = wave.clip(-32768, 32767).astype(np.int16)
        return caller if _energy(caller) > left else cleaned


def _energy(pcm: Pcm) -> float:
    return float(np.square(pcm, dtype=np.float32).sum())
