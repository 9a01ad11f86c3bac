"""Stands in for lost audio, for codecs that cannot do so themselves. No I/O, no clock."""

import numpy as np
from numpy.typing import NDArray

from media_server.call.leg import CALLER_RATE
from sayline_core.audio.pcm import Pcm

_MS = CALLER_RATE // 1000
# Pitches from 66 to 200 Hz. A higher voice has a multiple of its period among them.
_MIN_PERIOD, _MAX_PERIOD = 5 * _MS, 15 * _MS
_COMPARED = 20 * _MS
# A period that is repeated for long becomes a buzz. So it keeps its level until the first of these
# times, and has faded out by the second.
_HELD, _FADED = 10 * _MS, 60 * _MS
_BLEND = 4 * _MS


class Concealer:
    """Repeats the last period of the voice's pitch, much as in Appendix I of G.711."""

    def __init__(self) -> None:
        self._past = np.zeros(_MAX_PERIOD + _COMPARED, np.int16)
        self._period = np.zeros(1)
        self._made_samples = 0

    def follow(self, pcm: Pcm) -> Pcm:
        """Takes all the audio that did come. After a loss, its start is blended in."""
        if self._made_samples:
            share = np.linspace(0, 1, min(_BLEND, len(pcm)))
            pcm[: len(share)] = share * pcm[: len(share)] + (1 - share) * self.make(len(share))
            self._made_samples = 0
        self._past = np.concatenate([self._past, pcm])[-len(self._past) :]
        return pcm

    def make(self, samples: int) -> Pcm:
        if not self._made_samples:
            self._period = self._last_period()
        positions = self._made_samples + np.arange(samples)
        self._made_samples += samples
        gain = np.interp(positions, (_HELD, _FADED), (1, 0))
        pcm: Pcm = (self._period.take(positions, mode="wrap") * gain).astype(np.int16)
        return pcm

    def _last_period(self) -> NDArray[np.float64]:
        past = self._past.astype(np.float64)
        earlier = past[:-_MIN_PERIOD]
        energies = np.correlate(earlier**2, np.ones(_COMPARED))
        similarity = np.correlate(earlier, past[-_COMPARED:]) / np.sqrt(energies + 1)
        return past[-(_MAX_PERIOD - int(similarity.argmax())) :]
