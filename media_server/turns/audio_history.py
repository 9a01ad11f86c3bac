"""The latest of a caller's audio. No I/O, no clock."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from media_server.call.leg import CALLER_RATE
from sayline_core.audio.pcm import Pcm, quietest_point

_SAMPLES_PER_MS = CALLER_RATE // 1000
# Longer than the hush inside a word, before a "p" or a "t".
_QUIET_MS = 200


class AudioHistory:
    """Keeps at least `limit_ms`, and less than one addition more."""

    def __init__(self, limit_ms: int) -> None:
        self.limit_ms = limit_ms
        self._parts: deque[Pcm] = deque()
        self._kept_samples = self._added_samples = 0

    @property
    def kept_ms(self) -> int:
        return self._kept_samples // _SAMPLES_PER_MS

    @property
    def end_ms(self) -> int:
        """How much has been added in all."""
        return self._added_samples // _SAMPLES_PER_MS

    def add(self, pcm: Pcm) -> None:
        self._parts.append(pcm)
        self._kept_samples += len(pcm)
        self._added_samples += len(pcm)
        while self._kept_samples - len(self._parts[0]) >= self.limit_ms * _SAMPLES_PER_MS:
            self._kept_samples -= len(self._parts.popleft())

    def last(self, ms: int) -> Pcm:
        pcm = np.concatenate([np.zeros(0, np.int16), *self._parts])
        return pcm[max(0, len(pcm) - ms * _SAMPLES_PER_MS) :]

    def clear(self) -> None:
        self._parts.clear()
        self._kept_samples = 0

    def rewrite(self, parts: Sequence[Pcm]) -> None:
        """These take the place of all that is kept, and end where it ended."""
        self._parts = deque(parts)
        self._kept_samples = sum(map(len, parts))

    def until_quietest(self, ms: int, within_ms: int) -> Pcm:
        """The last `ms`, cut off at the quietest moment of the last `within_ms`."""
        pcm = self.last(ms)
        end = pcm[-within_ms * _SAMPLES_PER_MS :]
        return pcm[: len(pcm) - len(end) + quietest_point(end, _QUIET_MS * _SAMPLES_PER_MS)]
