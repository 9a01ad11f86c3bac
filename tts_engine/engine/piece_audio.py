"""One piece's audio between the model and the listener. No I/O, no clock."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from sayline_core.audio.pcm import Pcm
from tts_engine.engine.backend import Progress
from tts_engine.engine.lead_in import MARGIN_S, LeadInTrimmer, trailing_silence_s
from tts_engine.text import Piece

# From one piece's last sound to the next one's first. Pieces are made apart, so the model has no
# say in this. One that leaves more silence at the end of a piece keeps it.
SENTENCE_PAUSE_S = 0.3
CLAUSE_PAUSE_S = 0.15
_SENTENCE_ENDS = (".", "!", "?", "…", "。", "！", "？", "।", "؟")
_CLOSING_MARKS = " \n\"')]»”’」』）"
# Enough of Orpheus's frames to cover a pause.
_TAIL_CHUNKS = 4
# A voice's pace is judged by about this much of its latest speech.
_PACE_MEMORY_S = 60.0


@dataclass
class SpeakingRate:
    """How long a voice takes over its text, as a multiple of what its back end expects."""

    factor: float = 1.0

    def learn(self, expected_s: float, actual_s: float) -> None:
        """A short reply is mostly pause, and so counts for little."""
        weight = min(1.0, expected_s / _PACE_MEMORY_S)
        self.factor += weight * (actual_s / expected_s - self.factor)


class PieceAudio:
    """Drops the lead-in, and counts the text from the onset."""

    def __init__(self, piece: Piece, pace: SpeakingRate) -> None:
        self.has_sound = False
        self._piece = piece
        self._pace = pace
        self._trimmer = LeadInTrimmer()
        self._tail: deque[Pcm] = deque(maxlen=_TAIL_CHUNKS)
        self._sounded_s = 0.0

    def feed(
        self, progress: Progress, sample_rate: int, min_first_s: float = 0.0
    ) -> tuple[Pcm, int]:
        """The audio to give out, and how many of the piece's characters are spoken by its end.

        There is none until there is `min_first_s` of it.
        """
        pcm = self._trimmer.feed(progress.pcm, sample_rate, min_s=min_first_s, last=progress.done)
        self.has_sound = self._trimmer.passed
        if len(pcm):
            self._tail.append(pcm)
            self._sounded_s += len(pcm) / sample_rate
        return pcm, self._spoken_chars(progress) if self.has_sound else 0

    def pause_after_s(self, sample_rate: int) -> float:
        """How much silence must be added after the piece, once it has ended."""
        if not self._tail:
            return 0.0
        ends_sentence = self._piece.text.rstrip(_CLOSING_MARKS).endswith(_SENTENCE_ENDS)
        pause_s = SENTENCE_PAUSE_S if ends_sentence else CLAUSE_PAUSE_S
        tail = np.concatenate(self._tail)[-round(pause_s * sample_rate) :]
        silent_s = trailing_silence_s(tail, sample_rate)
        return max(0.0, pause_s - silent_s - MARGIN_S)

    def _spoken_chars(self, latest: Progress) -> int:
        chars = len(self._piece.text)
        if not latest.expected_s:
            return latest.spoken_chars
        if latest.spoken_chars == chars:
            if self._sounded_s:
                self._pace.learn(latest.expected_s, self._sounded_s)
            return chars
        if not self._sounded_s:
            return 0
        whole_s = latest.expected_s * self._pace.factor
        if latest.remaining_s is not None:
            whole_s = self._sounded_s + latest.remaining_s
        return min(int(chars * self._sounded_s / whole_s + 1e-6), chars - 1)
