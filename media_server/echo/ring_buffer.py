"""The last second or so of one direction of a call."""

import numpy as np

from sayline_core.audio.pcm import Pcm


class RingBuffer:
    """Positions count samples from the start of the call. Audio not kept reads as silence."""

    def __init__(self, kept_samples: int) -> None:
        self._kept = kept_samples
        # With room to spare, so that old audio is seldom moved.
        self._samples = np.zeros(2 * kept_samples, np.int16)
        self._filled = 0
        self.end = 0

    def record(self, pcm: Pcm) -> None:
        self.end += len(pcm)
        if len(pcm) > self._kept:
            pcm, self._filled = pcm[-self._kept :], 0
        if self._filled + len(pcm) > len(self._samples):
            self._samples[: self._kept] = self._samples[self._filled - self._kept : self._filled]
            self._filled = self._kept
        self._samples[self._filled : self._filled + len(pcm)] = pcm
        self._filled += len(pcm)

    def before(self, position: int, samples: int) -> Pcm:
        start = self._filled - (self.end - position) - samples
        part = self._samples[: self._filled][max(start, 0) : max(start + samples, 0)]
        pcm = np.zeros(samples, np.int16)
        pcm[max(-start, 0) :][: len(part)] = part
        return pcm
