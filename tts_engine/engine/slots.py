"""Which streams are admitted, which wait, and which give way to a call. No I/O, no clock."""

import math
from bisect import bisect_left

from sayline_core.errors import Overloaded
from tts_engine.engine.admission import BUDGET, Headroom
from tts_engine.engine.backend import Job
from tts_engine.engine.stream import Stream
from tts_engine.engine.waiting_line import WaitingLine

# When the engine slows down under its load, one response gives way to the calls this often.
SHED_EVERY_S = 0.5


class Slots:
    """A listener is a call or a streamed response. It has a slot, and a share of the time.

    A response that gives way to a call loses its share of the time at once. It keeps its slot to
    the end of the piece that it is in, since a model cannot go on with a piece that it has dropped.
    It then waits in the line, with the rest of its text.
    """

    def __init__(self, count: int, headroom: Headroom | None) -> None:
        self.count = count
        self._headroom = headroom
        self.line = WaitingLine()
        # These dicts are ordered sets. The older stream wins a tie.
        self.admitted: dict[Stream, None] = {}
        self._responses: dict[Stream, None] = {}
        # The responses that have given way and still have a slot, and the calls that wait for one.
        self.leaving: dict[Stream, None] = {}
        self.successors: dict[Stream, None] = {}
        # The count includes those that are leaving. The cost does not.
        self.listeners = 0
        self._cost = 0.0
        self._shed_at = -math.inf

    @property
    def keeps_a_call_waiting(self) -> bool:
        return bool(self.successors) or self.line.has_calls

    def real_time_streams(self, now: float) -> int | None:
        """How many listeners there could be at the present pace, if that is measured."""
        if self._headroom is None:
            return None
        counts = range(1, self.count + 1)
        allowed = bisect_left(counts, True, key=lambda count: not self.keeps_up_with(count, now))
        # Another server's pace may say only that the present load is too much.
        return allowed or max(1, min(self.listeners, self.count))

    def keeps_up_with(self, cost: float, now: float) -> bool:
        return self._headroom is None or self._headroom.allows(math.ceil(cost - 1e-6), now)

    def admit(self, stream: Stream, now: float, shortage: str | None, *, wait: bool) -> None:
        """`shortage` is what keeps the back end from taking any stream, if something does."""
        problem = shortage or self._obstacle(stream, now)
        if self.keeps_a_call_waiting or (not stream.is_call and (self.line or self.leaving)):
            problem = problem or "others are waiting for the engine"
        if not problem:
            self._enter(stream)
        elif wait:
            self.line.join(stream, now)
        else:
            raise Overloaded(f"{problem}; try again soon")

    def set_cost(self, stream: Stream, cost: float) -> None:
        """For a voice that was cloned after its stream was made."""
        if stream.has_slot and stream in self.admitted and stream not in self.leaving:
            self._cost += cost - stream.cost
        stream.cost = cost

    def remove(self, stream: Stream) -> None:
        if stream.is_waiting:
            self.line.leave(stream)
            return
        self.listeners -= stream.has_slot
        if stream.has_slot and stream not in self.leaving:
            self._cost -= stream.cost
        for streams in (self.admitted, self._responses, self.leaving, self.successors):
            streams.pop(stream, None)

    def reassign(self, now: float, shortage: str | None) -> list[Job]:
        """Between steps: moves the line on. Returns the jobs that the back end must let go of."""
        dropped = self._shed(now)
        if shortage and self.line.has_calls and self._responses and not self.leaving:
            dropped += self._displace(now)
        while not shortage and self.line.has_calls and self._can_make_room(self.line.first, now):
            dropped += self._let_in_call(self.line.first, now)
        for stream in [each for each in self.leaving if not (each.is_mid_piece or each.finished)]:
            dropped += stream.drop_pieces()
            self.remove(stream)
            self.line.rejoin(stream, now)
        while self.successors and self.listeners - len(self.successors) < self.count:
            del self.successors[next(iter(self.successors))]
        if not (shortage or self.keeps_a_call_waiting):
            self._let_in_others(now)
        return dropped

    def _obstacle(self, stream: Stream, now: float) -> str | None:
        """Files keep no call out. Anything else counts towards the slots."""
        if (self.listeners if stream.is_call else len(self.admitted)) >= self.count:
            return f"all {self.count} of the engine's slots are taken"
        if not self._has_time_for(stream, now):
            return f"the engine cannot keep up with more than its {self.listeners} streams"
        return None

    def _has_time_for(self, stream: Stream, now: float) -> bool:
        # A lone stream holds nobody up, however slow, and shows whether things have improved.
        is_alone = self.listeners == len(self.leaving)
        return is_alone or self.keeps_up_with(self._cost + stream.cost, now)

    @property
    def _has_slot_to_come(self) -> bool:
        return self.listeners - len(self.leaving) < self.count

    def _can_make_room(self, call: Stream, now: float) -> bool:
        return bool(self._responses) or (self._has_slot_to_come and self._has_time_for(call, now))

    def _let_in_call(self, call: Stream, now: float) -> list[Job]:
        """A call that replaces responses of its own cost adds no load, whatever the pace."""
        dropped, replaces_at = [], self._cost - call.cost + 1e-6
        while self._responses and not (
            self._has_slot_to_come and (self._cost <= replaces_at or self._has_time_for(call, now))
        ):
            dropped += self._displace(now)
        self.line.leave(call)
        self._enter(call)
        if self.listeners > self.count:
            self.successors[call] = None
        return dropped

    def _let_in_others(self, now: float) -> None:
        for stream in list(self.leaving):
            if not self._has_time_for(stream, now):
                return
            del self.leaving[stream]
            self._responses[stream] = None
            self._cost += stream.cost
        while self.line and not self._obstacle(stream := self.line.first, now):
            self.line.leave(stream)
            self._enter(stream)

    def _shed(self, now: float) -> list[Job]:
        """If the admitted streams no longer fit in all of the time, the calls are not to suffer."""
        has_calls = self.listeners > len(self._responses) + len(self.leaving)
        is_due = self._responses and has_calls and now - self._shed_at >= SHED_EVERY_S
        if not is_due or self.keeps_up_with(BUDGET * self._cost, now):
            return []
        self._shed_at = now
        return self._displace(now)

    def _displace(self, now: float) -> list[Job]:
        """The response with the most audio in hand is the least likely to notice."""
        stream = max(reversed(self._responses), key=lambda each: each.buffered_s(now))
        del self._responses[stream]
        self.leaving[stream] = None
        self._cost -= stream.cost
        return stream.drop_pieces()

    def _enter(self, stream: Stream) -> None:
        self.admitted[stream] = None
        if stream.has_slot:
            self.listeners += 1
            self._cost += stream.cost
            if not stream.is_call:
                self._responses[stream] = None
