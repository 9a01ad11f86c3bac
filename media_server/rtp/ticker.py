"""The packet clock, which all the calls on an event loop share."""

import asyncio
import logging
from collections.abc import Callable
from contextvars import Context
from weakref import WeakKeyDictionary

from media_server.call.leg import PACKET_S
from media_server.rtp.socket_poller import SocketPoller

logger = logging.getLogger(__name__)

# Takes the number of the packet that is due.
Tick = Callable[[int], None]

# Waking up, with cold caches, costs as much as a packet does, so calls share a beat. More on one
# would let those at its front delay those at its back, and all of them delay what is coming in.
_CALLS_PER_BEAT = 10
# Those in use are kept apart, and clear of the time for reading.
_PHASES_S = (0, 0.005, 0.01, 0.0025, 0.0075, 0.0125)
# With more calls than this, sockets too are read on a beat. It comes shortly before the first of
# the others, so that a caller who speaks up stops the very next packet.
_MAX_CALLS_READ_AT_ONCE = 5
_READING_PHASE_S = 0.015
# A short stall is caught up with. After a longer one the far end has given up on those packets,
# and a burst would only add delay there, so the clock skips ahead and the speech goes on.
_MAX_CATCH_UP_S = 0.2


class Ticker:
    """Packet n is due at n packet times after its phase, so that error never builds up."""

    def __init__(self, phase_s: float, on_change: Callable[[], None] = lambda: None) -> None:
        self._phase_s = phase_s
        self._on_change = on_change
        self._ticks: list[Tick] = []
        self._timer: asyncio.TimerHandle | None = None
        self._index = 0
        self._context = Context()  # or the beat would log as the call that started it

    def __len__(self) -> int:
        return len(self._ticks)

    def add(self, tick: Tick) -> None:
        self._ticks.append(tick)
        self._on_change()
        if self._timer is None:
            loop = asyncio.get_running_loop()
            self._index = int((loop.time() - self._phase_s) / PACKET_S)
            self._wait(loop)

    def discard(self, tick: Tick) -> None:
        if tick in self._ticks:
            self._ticks.remove(tick)
            self._on_change()
        if self._timer and not self._ticks:
            self._timer.cancel()
            self._timer = None

    def strike_if_due(self, loop: asyncio.AbstractEventLoop, now: float) -> None:
        if self._timer and self._timer.when() <= now:
            self._timer.cancel()
            self._context.run(self._strike, loop)

    def _wait(self, loop: asyncio.AbstractEventLoop) -> None:
        self._index += 1
        due_at = self._phase_s + self._index * PACKET_S
        self._timer = loop.call_at(due_at, self._strike, loop, context=self._context)

    def _strike(self, loop: asyncio.AbstractEventLoop) -> None:
        late_s = loop.time() - self._phase_s - self._index * PACKET_S
        if late_s > _MAX_CATCH_UP_S:
            self._index += int(late_s / PACKET_S)
        index = self._index
        self._wait(loop)
        for tick in tuple(self._ticks):
            try:
                tick(index)
            except Exception:  # one call's bug must not silence the others
                logger.exception("A call could not send, and is now silent")
                self.discard(tick)


class _Clock:
    """An event loop's beats, and the sockets that one of them reads when there are many calls."""

    def __init__(self) -> None:
        self.poller = SocketPoller()
        self.beats = [Ticker(phase_s, self._count_calls) for phase_s in _PHASES_S]
        self.busy_beats: list[Ticker] = []
        self._reading = Ticker(_READING_PHASE_S)

    def _count_calls(self) -> None:
        self.busy_beats = [beat for beat in self.beats if len(beat)]
        if sum(map(len, self.beats)) <= _MAX_CALLS_READ_AT_ONCE:
            self._reading.discard(self._read)
            self.poller.stay_awake()
        elif not len(self._reading):
            self._reading.add(self._read)

    def _read(self, index: int) -> None:
        self.poller.poll()


_clocks: WeakKeyDictionary[asyncio.AbstractEventLoop, _Clock] = WeakKeyDictionary()


def _clock_of(loop: asyncio.AbstractEventLoop) -> _Clock:
    return _clocks.get(loop) or _clocks.setdefault(loop, _Clock())


def poller_of(loop: asyncio.AbstractEventLoop) -> SocketPoller:
    return _clock_of(loop).poller


def send_what_is_due(loop: asyncio.AbstractEventLoop) -> None:
    """For a reader to call first. A loop would serve every waiting socket before its timers."""
    now = loop.time()
    for beat in _clock_of(loop).busy_beats:
        beat.strike_if_due(loop, now)


def choose_ticker() -> Ticker:
    """The first with room, or else the least busy."""
    beats = _clock_of(asyncio.get_running_loop()).beats
    return min(beats, key=lambda beat: max(len(beat), _CALLS_PER_BEAT - 1))
