"""Decides whose step the local model takes next, and when. No I/O, no clock."""

import math
import re
from dataclasses import dataclass

# A little faster than most voices, so that a deadline errs on the early side.
CHARS_PER_S = 17
# Work that is due within this time never gives way. The next clause may take that long to write.
URGENT_S = 1.0
# The time that the speech engine is left for a reply's first chunk.
FIRST_CHUNK_S = 0.08
# After a step that had to share a core, work that can wait rests for this many times as long.
REST_RATIO, MAX_REST_S = 2, 0.5
# All of the text that the voice can start on. A mark after a digit may be that of "3.50".
_CLAUSES = re.compile(r".*(?:(?<!\d)[.!?,;:]|[.!?,;:](?=\s)|[。！？，；])", re.DOTALL)


@dataclass(eq=False)
class Job:
    """A reply, or a prefill, for which nobody waits."""

    asked_at: float
    is_prefill: bool = False
    text: str = ""
    # When its first clause was written, and how much of the text can be spoken.
    spoken_from: float | None = None
    speakable_chars: int = 0

    @property
    def deadline(self) -> float:
        """When its listener runs out of speech. One who has had none yet is already waiting."""
        if self.is_prefill:
            return math.inf
        if self.spoken_from is None:
            return self.asked_at
        return self.spoken_from + self.speakable_chars / CHARS_PER_S


class Schedule:
    """The earliest deadline goes first. Work that can wait leaves the cores to other processes."""

    def __init__(self) -> None:
        # In order of arrival, which settles a tie.
        self.jobs: list[Job] = []
        self._rest_until = -math.inf

    def first(self) -> Job | None:
        return min(self.jobs, key=lambda job: job.deadline, default=None)

    def starts_at(self, job: Job) -> float:
        """When its next step may start, if it is first."""
        return min(self._rest_until, job.deadline - URGENT_S)

    def note_text(self, job: Job, text: str, now: float) -> None:
        job.text += text
        if clauses := _CLAUSES.match(job.text):
            job.speakable_chars = clauses.end()
            if job.spoken_from is None:
                job.spoken_from = now
                self._rest_until = max(self._rest_until, now + FIRST_CHUNK_S)

    def note_contention(self, step_s: float, now: float) -> None:
        """Another process, such as the transcriber, has wanted a core during the last step."""
        self._rest_until = max(self._rest_until, now + min(REST_RATIO * step_s, MAX_REST_S))
