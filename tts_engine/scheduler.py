"""Decides whose audio is made next, from how much each listener has in hand. No I/O, no clock."""

import math
from dataclasses import dataclass
from operator import itemgetter

from tts_engine.backend import Job, Progress
from tts_engine.headroom import Headroom
from tts_engine.interface import LEAD_S, Chunk, Overloaded, Sampling
from tts_engine.text import Splitter

# A stream with this much more in hand than the neediest sits the step out, which keeps batches
# small while an utterance is starting. It must be well over the time that one step takes.
WELL_FED_S = 0.35
# That goes only for a listener who has played in this long. One who has not may be waiting to have
# more in hand, and on a busy engine some utterance is always starting.
PLAYING_S = 0.25
# Text that ends in a full stop is spoken once nothing has followed it for this long.
TEXT_STALL_S = 0.2
# After memory has run out: how long batches stay small, and how long one stream may wait for it.
CRAMPED_S = 0.5
MEMORY_PATIENCE_S = 5.0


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
    # Until when its listener counts as playing, without another report.
    playing_until: float = -math.inf
    spoken_chars: int = 0
    # When the text will count as stalled. None once it does.
    stalls_at: float | None = None
    # Whether the text has changed since it last had no piece to give.
    unread: bool = False

    @property
    def in_hand_s(self) -> float:
        return (self.made_samples - self.played_samples) / self.sample_rate

    def add_text(self, text: str, now: float) -> None:
        self.text.add(text)
        self.stalls_at = now + TEXT_STALL_S
        self.unread = True

    def end_text(self) -> None:
        self.text.close()
        self.stalls_at = None
        self.unread = True

    def note_played(self, samples: int, now: float) -> None:
        if samples > self.played_samples:
            self.played_samples, self.playing_until = samples, now + PLAYING_S

    def find_job(self, now: float) -> None:
        """For a stream that has none."""
        if self.stalls_at is not None and now >= self.stalls_at:
            self.stalls_at = None
            self.unread = True
        if self.unread:
            piece = self.text.take(stalled=self.stalls_at is None)
            self.unread = piece is not None
            self.job = Job(piece, self.voice, self.sampling) if piece else None

    def advance(self, progress: Progress, now: float) -> Chunk:
        start = self.spoken_chars
        self.spoken_chars = max(start, progress.job.piece.locate(progress.spoken_chars))
        self.made_samples += len(progress.pcm)
        if progress.done:
            self.job = None
            self.find_job(now)
        return Chunk(progress.pcm, self.sample_rate, (start, self.spoken_chars), self.job is None)


@dataclass(frozen=True)
class Plan:
    """One step: free `released`, then advance `batch`, which has the neediest first."""

    released: list[Job]
    batch: dict[Job, Stream]
    # Those that have said all that they had to.
    finished: list[Stream]


class Scheduler:
    def __init__(self, seats: int, batch_size: int, headroom: Headroom | None = None) -> None:
        self._seats = seats
        self._batch_size = self._full_batch_size = batch_size
        self._headroom = headroom
        self._streams: dict[Stream, None] = {}  # an ordered set: the older wins a tie
        self._abandoned: list[Job] = []
        # Until when batches stay small, after a step ran out of memory.
        self._cramped_until: float | None = None
        # Since when every step has.
        self._stuck_since: float | None = None
        # Whether a piece is waiting for the back end to have room.
        self.starved = False

    @property
    def active(self) -> int:
        return len(self._streams) + len(self._abandoned)

    @property
    def releasing(self) -> bool:
        return bool(self._abandoned)

    def admit(self, stream: Stream, now: float) -> None:
        count = len(self._streams)
        if count >= self._seats:
            raise Overloaded(f"all {self._seats} of the engine's seats are taken; try again soon")
        if self.starved:
            raise Overloaded("the engine's cache is full; try again soon")
        if self._cramped_until is not None:
            raise Overloaded("the engine is short of memory; try again soon")
        # A lone stream holds nobody up, however slow, and shows whether things have improved.
        if count and self._headroom and not self._headroom.allows(count + 1, now):
            raise Overloaded(
                f"the engine cannot keep up with more than its {count} streams; try again soon"
            )
        self._streams[stream] = None

    def remove(self, stream: Stream) -> None:
        """Free the seat now. What its job holds is released ahead of the next step."""
        self._streams.pop(stream, None)
        if stream.job is not None:
            self._abandoned.append(stream.job)
            stream.job = None

    def plan(self, now: float) -> Plan:
        if self._cramped_until is not None and now >= self._cramped_until:
            self._cramped_until, self._batch_size = None, self._full_batch_size
        hungry, finished = [], []
        for stream in self._streams:
            if stream.job is None:
                stream.find_job(now)
            if stream.job is None:
                if stream.text.finished:
                    finished.append(stream)
            elif (in_hand_s := stream.in_hand_s) < LEAD_S:
                hungry.append((in_hand_s, stream.job, stream))
        hungry.sort(key=itemgetter(0))
        # While the neediest waits for room, holding back those who have it would free none.
        batch = {
            job: stream
            for in_hand_s, job, stream in hungry[: self._batch_size]
            if self.starved or in_hand_s < hungry[0][0] + WELL_FED_S or now > stream.playing_until
        }
        if not batch:
            self._stuck_since = None
        released, self._abandoned = self._abandoned, []
        return Plan(released, batch, finished)

    def stepped(self, streams: int, seconds: float, now: float) -> None:
        self._stuck_since = None
        if self._headroom:
            self._headroom.observe(streams, seconds, now)

    def ran_out_of_memory(self, streams: int, now: float) -> bool:
        """Halve the batch for a while. Returns whether its one stream has now waited too long."""
        self._batch_size = max(1, streams // 2)
        self._cramped_until = now + CRAMPED_S
        if self._stuck_since is None:
            self._stuck_since = now
        return streams == 1 and now - self._stuck_since >= MEMORY_PATIENCE_S

    def next_deadline(self) -> float | None:
        """When `plan` may find new work though nothing else has happened."""
        times = [self._cramped_until, *(s.stalls_at for s in self._streams if s.job is None)]
        return min((time for time in times if time is not None), default=None)
