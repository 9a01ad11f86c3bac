"""Decides whose audio is made next, from how much each listener has in hand. No I/O, no clock."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter, itemgetter

from tts_engine.engine.admission import Headroom
from tts_engine.engine.backend import Job
from tts_engine.engine.slots import Slots
from tts_engine.engine.stream import Stream
from tts_engine.interface import LEAD_S

# A stream with this much more in hand than the neediest sits the step out, which keeps batches
# small while an utterance is starting. It must be well over the time that one step takes.
# That goes only for a listener who is playing. One who is not may be waiting to have more in hand,
# and on a busy engine some utterance is always starting. Nor does a piece sit out in its lead-in.
WELL_FED_S = 0.6
# With this much in hand, a listener does not need this step's audio until the next.
RELAXED_S = 0.3
# Work in the background sits those steps out too, but for one piece of each stream this often.
BACKGROUND_TIMEOUT_S = 0.25
# How many pieces of one utterance are made side by side. Their audio waits in memory for its turn.
PARALLEL_PIECES = 16
# In another server's queue a call cannot pass them, so only this many may be waiting for an answer.
_QUEUED_PIECES = 2
# After memory has run out: how long batches stay small, and how long one stream may wait for it.
CRAMPED_S = 0.5
MEMORY_TIMEOUT_S = 5.0
# A deadline may pass, or the pace recover, with no event. So a line is looked at this often.
_LINE_POLL_S = 0.25


@dataclass(frozen=True)
class Plan:
    """One step: free `released`, then advance `batch`, which has the neediest first."""

    released: list[Job]
    batch: dict[Job, Stream]
    # How many of those that could be started to advance.
    size: int
    # Those that have said all that they had to.
    finished: list[Stream]
    # The jobs whose listeners can wait for a longer chunk.
    relaxed: set[Job]


class Scheduler:
    """A listener has a slot for its next piece. Every other piece borrows one that is free.

    A borrower's audio is held until it is done or next to be heard. So when a listener needs the
    slot, the piece can be thrown away, and made again later.
    """

    def __init__(
        self,
        slots: int,
        batch_size: int,
        headroom: Headroom | None = None,
        *,
        shares_time: bool = True,
        may_queue: bool = False,
        background_size: int | None = None,
        start_margin_s: float = 0.0,
    ) -> None:
        self.slots = Slots(slots, headroom)
        self._batch_size = self._full_batch_size = batch_size
        self._headroom = headroom
        self._shares_time = shares_time
        self._may_queue = may_queue
        self._background_size = background_size
        self._start_margin_s = start_margin_s
        self._streams = self.slots.admitted
        self._borrowers: dict[Job, Stream] = {}
        # The jobs of each stream that was removed while it had any.
        self._abandoned: list[list[Job]] = []
        # Until when batches stay small, after a step ran out of memory.
        self._cramped_until: float | None = None
        # Since when every step has.
        self._stuck_since: float | None = None
        # Whether the back end has had no room for a piece, since it last let one go.
        self._no_room = False
        # Whether a listener's piece is waiting for room.
        self.starved = False

    @property
    def active(self) -> int:
        return len(self._streams) + len(self._abandoned)

    @property
    def releasing(self) -> bool:
        return bool(self._abandoned)

    def admit(self, stream: Stream, now: float, *, wait: bool = False) -> None:
        """Without room, the stream joins the line if it may `wait`, and is refused otherwise."""
        self.slots.admit(stream, now, self._shortage, wait=wait)

    def remove(self, stream: Stream) -> None:
        """Free the slot now. What its jobs hold is released ahead of the next step."""
        if not stream.is_waiting and (jobs := stream.jobs):
            self._abandoned.append(jobs)
        self.slots.remove(stream)

    def plan(self, now: float) -> Plan:
        if self._cramped_until is not None and now >= self._cramped_until:
            self._cramped_until, self._batch_size = None, self._full_batch_size
        released = [job for jobs in self._abandoned for job in jobs]
        released += self.slots.reassign(now, self._shortage)
        released += self._call_in_slots()
        self._abandoned = []
        self._no_room &= not released

        hungry, unhurried, finished = [], [], []
        neediest_s = math.inf
        leaving, successors = self.slots.leaving, self.slots.successors
        for stream in self._streams:
            if (job := stream.job_at(0, now)) is None:
                if stream.finished:
                    finished.append(stream)
                continue
            if stream in leaving or stream in successors:
                continue
            if stream.has_credit and (buffered_s := stream.buffered_s(now)) < LEAD_S:
                neediest_s = min(neediest_s, buffered_s)
                if not stream.made_samples or not (buffered_s or stream.is_sounding):
                    buffered_s = self._start_rank(stream)
                hungry.append((buffered_s, job, stream))
            if not stream.is_call:
                unhurried.append(stream)
        hungry.sort(key=itemgetter(0))
        # While the neediest wait for room, leaving out those who have it would free none.
        size = len(self._streams) if self.starved else self._batch_size
        all_go = self.starved or not self._shares_time
        well_fed_s = math.inf if all_go else neediest_s + WELL_FED_S
        batch = {
            job: stream
            for buffered_s, job, stream in hungry[:size]
            if buffered_s < well_fed_s or now > stream.playing_until or stream.in_lead_in
        }
        pressed = neediest_s < WELL_FED_S and not all_go
        self._finish_pieces(batch, size, now)
        self._fill_up(batch, size, self._background(unhurried, pressed, now), now)
        if not batch:
            self._stuck_since = None
        relaxed = {job for s, job, stream in hungry if s >= RELAXED_S and stream.is_sounding}
        return Plan(released, batch, self._batch_size, finished, relaxed)

    def note_room(self, *, refused: Sequence[Job], freed: bool) -> None:
        """After each step: the jobs that the back end had no room for, and whether any ended."""
        self.starved = any(job not in self._borrowers for job in refused)
        self._no_room = (self._no_room or bool(refused)) and not freed
        for job in refused:
            self._borrowers.pop(job, None)

    def stepped(self, streams: float, seconds: float, now: float) -> None:
        """A step has worked. `streams` is the cost of the work that it waited for, if any."""
        self._stuck_since = None
        if self._headroom and streams:
            self._headroom.observe(round(streams), seconds, now)

    def ran_out_of_memory(self, streams: int, now: float) -> bool:
        """Halve the batch for a while. Returns whether its one stream has now waited too long."""
        self._batch_size = max(1, streams // 2)
        self._cramped_until = now + CRAMPED_S
        if self._stuck_since is None:
            self._stuck_since = now
        return streams == 1 and now - self._stuck_since >= MEMORY_TIMEOUT_S

    def next_deadline(self, now: float) -> float | None:
        """When `plan` may find new work though nothing else has happened."""
        cuts = (at for s in self._streams for at in (s.stalls_at, s.hurried_at) if at and at > now)
        line_at = now + _LINE_POLL_S if self.slots.line else None
        return min(filter(None, [self._cramped_until, line_at, *cuts]), default=None)

    @property
    def _shortage(self) -> str | None:
        if self.starved and not self._borrowers:
            return "the engine's cache is full"
        return None if self._cramped_until is None else "the engine is short of memory"

    @property
    def _can_lend(self) -> bool:
        taken = self.slots.listeners + len(self._borrowers)
        return taken < self.slots.count and not (self.starved or self._no_room)

    def _start_rank(self, stream: Stream) -> float:
        """A silent stream goes before those that have the margin in hand, and a call first.

        With no margin, one that has yet to make a sound goes before even one that has run dry.
        """
        return self._start_margin_s - (not stream.made_samples) * (1e-6 + 1e-6 * stream.is_call)

    def _finish_pieces(self, batch: dict[Job, Stream], size: int, now: float) -> None:
        """A response that has given way ends its piece, however little its client reads.

        It has the time that is left over, unless a call is waiting for what it holds.
        """
        if leaving := self.slots.leaving:
            jobs = ((job, stream) for stream in leaving for job in stream.jobs[:1])
            if self.slots.keeps_a_call_waiting:
                batch.update(islice(jobs, size - len(batch)))
            else:
                self._fill_up(batch, size, jobs, now)

    def _call_in_slots(self) -> list[Job]:
        """The youngest borrowers give up what listeners need."""
        self._borrowers = {
            job: stream
            for job, stream in self._borrowers.items()
            if stream in self._streams and stream.borrows_for(job)
        }
        owed = max(self.starved, self.slots.listeners + len(self._borrowers) - self.slots.count)
        evicted = [self._borrowers.popitem() for _ in range(min(owed, len(self._borrowers)))]
        for job, stream in evicted:
            stream.start_over(job)
        return [job for job, _ in evicted]

    def _background(
        self, streams: list[Stream], pressed: bool, now: float
    ) -> Iterator[tuple[Job, Stream]]:
        """What nobody is about to run out of: every stream's next piece, then the one after."""
        if pressed:
            streams = [s for s in streams if now - s.served_at >= BACKGROUND_TIMEOUT_S]
        streams.sort(key=attrgetter("served_at"))
        ahead = [] if pressed else [s for s in streams if s.buffered_s(now) >= LEAD_S]
        for depth in range(PARALLEL_PIECES):
            if not self._can_lend:  # then reading further into the text would only delay the step
                ahead = [s for s in ahead if depth < s.pieces_taken]
            for stream in ahead if depth else streams:
                if (depth or stream.has_credit) and (job := stream.job_at(depth, now)):
                    yield job, stream

    def _fill_up(
        self,
        batch: dict[Job, Stream],
        size: int,
        background: Iterator[tuple[Job, Stream]],
        now: float,
    ) -> None:
        cost, size = None, min(size, self._background_size or size)
        for job, stream in background:
            cost = cost or sum(each.cost for each in batch.values())
            fits = not batch or self.starved or self.slots.keeps_up_with(cost + stream.cost, now)
            if len(batch) >= size or not fits:
                return
            if job not in self._borrowers and not stream.has_slot_for(job):
                if not self._can_lend:
                    continue
                if self._may_queue and stream.unbegun_before(job) >= _QUEUED_PIECES:
                    continue
                self._borrowers[job] = stream
            cost += 0 if job in batch else stream.cost
            batch[job] = stream
            stream.served_at = now
