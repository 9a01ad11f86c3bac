"""Lays one side's audio out on the call's timeline. No I/O, no clock."""

from collections import deque
from collections.abc import Iterable
from itertools import accumulate

import numpy as np

from sayline_core.audio.pcm import Pcm

# Audio stays unbroken while it is this near its time. Jitter is no reason to cut it.
_SLACK_S = 0.04
# Audio that has run ahead gives up its pauses, and past this whatever it has.
_MAX_AHEAD_S = 3.0
_QUIET = 300


class Track:
    """Pieces come with the time at which they began, or a later one if they were held up.

    So one is put off only as far as all that follow it are late too: that is a gap. If any of
    them is on time, it was a delay.
    """

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._waiting: deque[tuple[int, Pcm]] = deque()
        self._placed = np.zeros(0, np.int16)
        self.taken_samples = 0

    def add(self, pieces: Iterable[tuple[float, Pcm]]) -> None:
        self._waiting += ((round(at_s * self._rate), pcm) for at_s, pcm in pieces if len(pcm))

    def take(self, samples: int) -> Pcm:
        """The next so many, with silence where there are none."""
        parts, end = [self._placed], self.taken_samples + len(self._placed)
        self.taken_samples += samples
        for start in self._latest_starts():
            late_s = (start - end) / self._rate
            begins = start if late_s > _SLACK_S else end
            if begins >= self.taken_samples:
                break
            _, pcm = self._waiting.popleft()
            if late_s < -_MAX_AHEAD_S or (late_s < -_SLACK_S and _is_quiet(pcm)):
                continue
            parts += [np.zeros(begins - end, np.int16), pcm]
            end = begins + len(pcm)
        parts.append(np.zeros(max(0, self.taken_samples - end), np.int16))
        taken, self._placed = np.split(np.concatenate(parts), [samples])
        return taken

    def _latest_starts(self) -> list[int]:
        """Where each waiting piece can start, if none after it is to be later than its time."""
        starts = accumulate(
            reversed(self._waiting),
            lambda following, piece: min(piece[0], following - len(piece[1])),
            initial=2**62,
        )
        return list(starts)[:0:-1]


def _is_quiet(pcm: Pcm) -> bool:
    return bool(pcm.min() > -_QUIET and pcm.max() < _QUIET)
