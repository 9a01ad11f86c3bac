"""What a model family gives the engine to schedule."""

import os
import resource
from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sayline_core.audio.pcm import Pcm
from sayline_core.errors import EngineError
from tts_engine.engine.admission import Headroom
from tts_engine.interface import Notice, Reference, Sampling, Voices
from tts_engine.text import Piece, Reading, tidy


@dataclass(frozen=True, eq=False)
class Job:
    """One piece of one utterance."""

    piece: Piece
    # Empty for a cloned voice.
    voice: str
    sampling: Sampling
    # What `Backend.clone` made of the utterance's reference, if it has one.
    prompt: Any = None
    # As in `SpeechRequest`. Its `first_chunk_frames` is for an utterance's first piece alone.
    language: str | None = None
    first_chunk_frames: int | None = None
    stop_token_ids: Sequence[int] = ()
    normalize: bool = True
    # How much audio its listener had in hand when the piece was cut.
    buffered_s: float = 0.0

    @property
    def quoted(self) -> str:
        return repr(tidy(self.piece.text))


class Progress(NamedTuple):
    job: Job
    pcm: Pcm
    # How many characters of the piece have been spoken by the end of `pcm`. A model that gives no
    # timings says 0 until it has spoken them all, and gives `expected_s`.
    spoken_chars: int
    done: bool = False
    notice: Notice | None = None
    # Ends the utterance, after this audio. It comes with `done`.
    error: EngineError | None = None
    # Since the job's last progress.
    input_tokens: int = 0
    output_tokens: int = 0
    # For a back end that learns the rate only from the audio. It must not change in an utterance.
    sample_rate: int | None = None
    # How long the whole piece is likely to take from its first sound.
    expected_s: float = 0.0
    # How much of its audio is still to come, if that is known.
    remaining_s: float | None = None


class OutOfMemory(Exception):
    """A step could not be taken. Nothing is lost, and any of its jobs may be stepped again."""


class Backend(ABC):
    """A loaded model. `start`, `step` and `release` block, and are all called on one thread."""

    name: str
    voices: Voices
    # How many utterances it can hold, and how many of them one step can advance.
    slots: int
    batch_size: int
    # If given, a step is filled only to this size with work that no listener is about to need.
    background_size: int | None = None
    # The longest piece that it can finish, by `text.speech_length`.
    piece_limit: int
    # Without one, all its slots may be taken.
    headroom: Headroom | None = None
    # Whether its step is quicker with fewer jobs, so that the well fed should make way.
    shares_time: bool = True
    # Whether a step launches its jobs' work, and waits for that of the step before.
    pipelined: bool = False
    # If given, the engine sees to `first_chunk_frames`, which it counts from the first sound.
    frame_s: float = 0.0
    # Whether a job that has been started may have to wait its turn at another server.
    may_queue: bool = False
    # For a model that serves its streams in turn: what every listener must have in hand before
    # another starts, so that none runs dry during that one's first steps.
    start_margin_s: float = 0.0
    # Whether a named voice can read only Latin and the scripts of its own language.
    monolingual: bool = False
    # As in `Status`.
    setup: str = "CPU"
    fallbacks: Sequence[str] = ()
    # Whether `memory_bytes` is a GPU's.
    on_gpu: bool = False
    # False if it was timed at start-up, and could not keep even one stream in real time.
    real_time: bool = True

    @abstractmethod
    def sample_rate(self, voice: str) -> int: ...

    def reading(self, voice: str) -> Reading:
        return Reading(tags=self.voices.tags)

    def cost(self, prompt: Any) -> float:
        """How many ordinary streams take as much of a step's time as one in this cloned voice."""
        return 1.0

    def clone(self, reference: Reference, pcm: Pcm) -> Any:
        """The prompt for a voice, if `voices.cloners` names this back end; the engine caches it.

        This blocks a thread of its own, beside the steps. It may raise `EngineError`.
        """
        raise NotImplementedError

    @abstractmethod
    def start(self, job: Job) -> bool:
        """Take a job on, or return False while there is no room for it."""

    def relax(self, jobs: Container[Job]) -> None:  # noqa: B027
        """Before each step: the jobs whose listeners can wait a little for its audio.

        A back end with short steps may give these fewer and longer chunks, which cost less.
        """

    @abstractmethod
    def step(self, jobs: Sequence[Job]) -> list[Progress]:
        """Advance started jobs a little. One that is `done` has been released.

        Nothing starts or is cancelled during a step. So one that waits for another thread or
        process returns as soon as any job has progress, and with none after a few milliseconds.
        """

    @abstractmethod
    def release(self, job: Job) -> None:
        """Free what a job holds, if anything."""

    def memory_bytes(self) -> int:
        return peak_resident_bytes()

    def close(self) -> None:  # noqa: B027
        """Stop whatever would outlive this process."""


def peak_resident_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def spare_cores() -> int:
    """How many cores a model may keep busy, leaving one for the calls."""
    return max(1, usable_cores() - 1)
