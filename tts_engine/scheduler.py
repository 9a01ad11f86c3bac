"""Decides whose audio is made next, from how much each listener has in hand. No I/O, no clock."""

from dataclasses import dataclass, field

from tts_engine.backend import Job, Progress
from tts_engine.interface import LEAD_S, Chunk, Overloaded, Sampling
from tts_engine.text import Splitter

# A stream with this much more in hand than the neediest sits the step out, which keeps batches
# small while an utterance is starting. It must be well over the time that one step takes.
WELL_FED_S = 0.35
# Text that ends in a full stop is spoken once nothing has followed it for this long.
TEXT_STALL_S = 0.2


@dataclass(eq=False)
class Stream:
    """The scheduler's view of one utterance."""

    voice: str
    sampling: Sampling
    sample_rate: int
    text: Splitter
    job: Job | None = None
    made_samples: int = 0
    played_samples: int = 0
    spoken_chars: int = 0
    # When the text will count as stalled. None once it does.
    stalls_at: float | None = None
    # Whether the text has changed since it last had no piece to give.
    unread: bool = False

    @property
    def in_hand_s(self) -> float:
        return (self.made_samples - self.played_samples) / self.sample_rate

    @property
    def finished(self) -> bool:
        return self.job is None and self.text.finished

    def add_text(self, text: str, now: float) -> None:
        self.text.add(text)
        self.stalls_at = now + TEXT_STALL_S
        self.unread = True

    def end_text(self) -> None:
        self.text.close()
        self.stalls_at = None
        self.unread = True

    def find_job(self, now: float) -> None:
        if self.stalls_at is not None and now >= self.stalls_at:
            self.stalls_at = None
            self.unread = True
        if self.job is None and self.unread:
            piece = self.text.take(stalled=self.stalls_at is None)
            self.unread = piece is not None
            self.job = Job(piece, self.voice, self.sampling) if piece else None

    def advance(self, progress: Progress, now: float) -> Chunk:
        start = self.spoken_chars
        self.spoken_chars = max(start, progress.job.piece.start + progress.spoken_chars)
        self.made_samples += len(progress.pcm)
        if progress.done:
            self.job = None
            self.find_job(now)
        return Chunk(progress.pcm, self.sample_rate, (start, self.spoken_chars), self.job is None)


@dataclass(frozen=True)
class Plan:
    """One step: free `released`, then advance `batch`, which has the neediest first."""

    released: list[Job] = field(default_factory=list)
    batch: dict[Job, Stream] = field(default_factory=dict)


class Scheduler:
    def __init__(self, seats: int, batch_size: int) -> None:
        self._seats = seats
        self._batch_size = batch_size
        self._streams: dict[Stream, None] = {}  # an ordered set: the older wins a tie
        self._abandoned: list[Job] = []
        # Whether a piece is waiting for the back end to have room.
        self.starved = False

    @property
    def active(self) -> int:
        return len(self._streams) + len(self._abandoned)

    def admit(self, stream: Stream) -> None:
        if len(self._streams) >= self._seats:
            raise Overloaded(f"all {self._seats} of the engine's seats are taken; try again soon")
        if self.starved:
            raise Overloaded("the engine's cache is full; try again soon")
        self._streams[stream] = None

    def remove(self, stream: Stream) -> None:
        """Free the seat now. What its job holds is released ahead of the next step."""
        self._streams.pop(stream, None)
        if stream.job is not None:
            self._abandoned.append(stream.job)
            stream.job = None

    def plan(self, now: float) -> Plan:
        for stream in self._streams:
            stream.find_job(now)
        hungry = [(s.job, s) for s in self._streams if s.job is not None and s.in_hand_s < LEAD_S]
        hungry.sort(key=lambda pair: pair[1].in_hand_s)
        # While the neediest waits for room, holding back those who have it would free none.
        batch = {
            job: stream
            for job, stream in hungry[: self._batch_size]
            if self.starved or stream.in_hand_s < hungry[0][1].in_hand_s + WELL_FED_S
        }
        released, self._abandoned = self._abandoned, []
        return Plan(released, batch)

    def next_deadline(self) -> float | None:
        """When `plan` may find new work though nothing else has happened."""
        return min((s.stalls_at for s in self._streams if s.stalls_at is not None), default=None)
