"""A noise gate that lets the caller's words through, soft edges and all. No I/O, no clock."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from sayline_core.audio.pcm import Pcm

# A word's first consonants come this long before its vowel opens the gate.
PRE_ROLL_MS = 256
# For this long after a loud window, speech is still the caller's: the end of a word, or a weak
# syllable. The transcriber gets somewhat more, which costs no time.
_HANGOVER_MS, _AUDIBLE_MS = 224, 320


@dataclass(slots=True)
class Window:
    """A window of the caller's audio, and what is made of it."""

    # Empty for time in which no audio came.
    pcm: Pcm
    ms: int
    level_db: float
    # The VAD's score, or 0 if that did not make it speech.
    score: float
    # The score that counts as the caller's, and whether the transcriber may hear it.
    near_score: float = field(init=False)
    is_audible: bool = field(init=False)

    def __post_init__(self) -> None:
        self.admit()

    def admit(self) -> None:
        self.near_score, self.is_audible = self.score, True

    @property
    def is_far_talk(self) -> bool:
        return bool(self.score) and not self.is_audible

    @property
    def gated_pcm(self) -> Pcm:
        return self.pcm if self.is_audible else _silence(len(self.pcm))


class Gate:
    def __init__(self) -> None:
        self._since_loud_ms = _AUDIBLE_MS
        self._hangover_ms = 0
        self._loud_score = 0.0
        self._pre_roll: deque[Window] = deque()

    @property
    def is_open(self) -> bool:
        return self._since_loud_ms < _AUDIBLE_MS

    def judge(self, window: Window, open_db: float, hold_db: float) -> None:
        """Marks the window, and those just before it if it opens the gate."""
        is_open = self.is_open
        if window.level_db >= (hold_db if is_open else open_db):
            # The hangover is earned, or a click would lend the room's talk enough to barge in.
            self._hangover_ms = min(self._hangover_ms * is_open + window.ms, _HANGOVER_MS)
            self._since_loud_ms, self._loud_score = 0, window.score
            while self._pre_roll:
                self._pre_roll.pop().is_audible = True
        else:
            self._since_loud_ms += window.ms
        # The room's talk must not make speech of the cough that it follows.
        is_near = self._since_loud_ms <= self._hangover_ms
        window.near_score = min(window.score, self._loud_score) if is_near else 0
        window.is_audible = self.is_open
        if not window.is_audible:
            self._pre_roll.append(window)
            while sum(earlier.ms for earlier in self._pre_roll) > PRE_ROLL_MS:
                self._pre_roll.popleft()


def admit_far_talk(windows: Sequence[Window]) -> None:
    """Turns the gate's marks about: only the talk that it kept out, and its edges, are let in."""
    is_far = [window.is_far_talk for window in windows]
    reach = _AUDIBLE_MS // max(window.ms for window in windows)
    for index, window in enumerate(windows):
        window.near_score = window.score * is_far[index]
        window.is_audible = any(is_far[max(index - reach, 0) : index + reach + 1])


@cache
def _silence(samples: int) -> Pcm:
    """Read-only, and shared by all calls."""
    return np.broadcast_to(np.int16(0), samples)
