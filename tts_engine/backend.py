"""What a model family gives the engine to schedule."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from tts_engine.interface import Notice, Pcm, Sampling
from tts_engine.text import Piece, tidy


@dataclass(frozen=True, eq=False)
class Job:
    """One piece of one utterance."""

    piece: Piece
    voice: str
    sampling: Sampling

    @property
    def quoted(self) -> str:
        return repr(tidy(self.piece.text))


@dataclass(frozen=True)
class Progress:
    job: Job
    pcm: Pcm
    # How many characters of the piece have been spoken by the end of `pcm`.
    spoken_chars: int
    done: bool = False
    notice: Notice | None = None


class Backend(Protocol):
    """A loaded model. Its methods block, and are all called on one thread."""

    name: str
    # Each voice's sample rate, the default voice first.
    voices: Mapping[str, int]
    # How many utterances it can hold, and how many of them one step can advance.
    seats: int
    batch_size: int
    # The longest piece that it can finish, by `text.speech_length`.
    piece_limit: int

    def start(self, job: Job) -> bool:
        """Take a job on, or return False while there is no room for it."""

    def step(self, jobs: Sequence[Job]) -> list[Progress]:
        """Advance started jobs a little. One that is `done` has been released."""

    def release(self, job: Job) -> None:
        """Free what a job holds, if anything."""


def spare_cores() -> int:
    """How many cores a model may keep busy, leaving one for the calls."""
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    return max(1, (len(usable) if usable else os.cpu_count() or 1) - 1)
