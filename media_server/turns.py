"""Tells from a detector's verdicts when the caller is talking. No I/O, no clock."""

from enum import Enum, auto


class Cue(Enum):
    STARTED = auto()
    # Given for as long as the speech goes on, so that a reply which starts in a short pause is
    # stopped too.
    TALKING = auto()
    STOPPED = auto()


class Turns:
    def __init__(self, least_speech_ms: int) -> None:
        self._least_speech_ms = least_speech_ms
        self._speech_ms = 0
        self._silence_ms = 0
        self.end_of_turn_ms = 500
        self.in_turn = False

    def feed(self, is_speech: bool, duration_ms: int) -> list[Cue]:
        if is_speech:
            self._speech_ms += duration_ms
            if self._speech_ms < self._least_speech_ms:
                return []
            cues = [Cue.TALKING] if self.in_turn else [Cue.STARTED, Cue.TALKING]
            self.in_turn, self._silence_ms = True, 0
            return cues
        self._speech_ms = 0
        self._silence_ms += duration_ms
        if self.in_turn and self._silence_ms >= self.end_of_turn_ms:
            self.in_turn = False
            return [Cue.STOPPED]
        return []
