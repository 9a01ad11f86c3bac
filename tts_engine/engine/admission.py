"""Whether one more stream could be kept in real time, by what has been measured. No clock."""

import math
from typing import Protocol

# The share of real time that a step for every stream may take. The rest lets new streams build up
# a lead, and covers the cost of a stream growing with its context.
BUDGET = 0.8
# The same for a model that serves its streams in turn. Its measured cost includes their starts.
_SERIAL_BUDGET = 0.9
# How many seconds of steps the present pace is judged by.
_MEMORY_S = 1.0
# The same for a model whose steps differ in length, in seconds of the audio that they made.
_AUDIO_MEMORY_S = 30.0
# While there are no steps, the pace drifts back to that of the start-up over about this long.
_FORGETTING_S = 5.0
# One stalled step says little about the next, so it counts as no slower than this many times the
# pace so far.
_OUTLIER = 3.0


class Headroom(Protocol):
    """Its methods are called on the event loop, and must not block."""

    def observe(self, streams: int, seconds: float, now: float) -> None:
        """A step for this many streams took this long, the engine's own work included."""

    def allows(self, streams: int, now: float) -> bool:
        """Whether this many streams at once would all be made faster than they are played."""


class StepPace:
    """For a model whose step gives each stream `audio_s`, and takes a fixed time plus a time for
    each stream.

    Those two are measured at start-up, so that a burst on an idle engine is judged rightly. Every
    step then corrects them by a common factor, for long contexts, a busy host or a shared card.
    """

    def __init__(self, fixed_s: float, stream_s: float, audio_s: float, batch_size: int) -> None:
        self._fixed_s = fixed_s
        self._stream_s = stream_s
        self._audio_s = audio_s
        self._batch_size = batch_size
        self._slowdown = 1.0
        self._observed_at = -math.inf

    def observe(self, streams: int, seconds: float, now: float) -> None:
        expected_s, usual = self._round_s(streams), self._slowdown_at(now - seconds)
        slowdown = min(seconds / expected_s, _OUTLIER * usual)
        weight = 1 - math.exp(-expected_s * usual / _MEMORY_S)
        self._slowdown, self._observed_at = usual + weight * (slowdown - usual), now

    def allows(self, streams: int, now: float) -> bool:
        return self._slowdown_at(now) * self._round_s(streams) <= BUDGET * self._audio_s

    def _slowdown_at(self, now: float) -> float:
        idle_s = max(0.0, now - self._observed_at)
        return 1 + (self._slowdown - 1) * math.exp(-idle_s / _FORGETTING_S)

    def _round_s(self, streams: int) -> float:
        return math.ceil(streams / self._batch_size) * self._fixed_s + streams * self._stream_s


class AudioPace:
    """For a model whose threads each make one stream's audio at a time, in chunks of any length.

    `cost` is the time that a thread takes for a second of audio. It is measured at start-up, and
    then follows the steps. A thread that shares its core counts as a part of one.
    """

    def __init__(self, cost: float, threads: float) -> None:
        self._idle_cost = self._cost = cost
        self._threads = threads
        self.streams_at_start = max(1, int(_SERIAL_BUDGET * threads / cost))
        self._audio_s = self._busy_s = 0.0
        self._observed_at = -math.inf

    def note_audio(self, audio_s: float, busy_s: float) -> None:
        """Before a step is observed: what it gave, and how long its threads took over that.

        The step's own length does not tell, since a chunk may have been begun in an earlier one.
        """
        self._audio_s, self._busy_s = audio_s, busy_s

    def observe(self, streams: int, seconds: float, now: float) -> None:
        if self._audio_s:
            usual = self._cost_at(now - seconds)
            cost = min(self._busy_s / self._audio_s, _OUTLIER * usual)
            weight = 1 - math.exp(-self._audio_s / _AUDIO_MEMORY_S / self._threads)
            self._cost, self._observed_at = usual + weight * (cost - usual), now
            # The start-up may have been timed while the machine was busy.
            self._idle_cost = min(self._idle_cost, self._cost)

    def allows(self, streams: int, now: float) -> bool:
        return self._cost_at(now) * max(1, streams / self._threads) <= _SERIAL_BUDGET

    def _cost_at(self, now: float) -> float:
        kept = math.exp(-max(0.0, now - self._observed_at) / _FORGETTING_S)
        return self._idle_cost + (self._cost - self._idle_cost) * kept
