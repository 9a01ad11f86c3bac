"""The streams that are waiting for a slot, in the order in which they get one. No clock."""

from collections import OrderedDict

from sayline_core.errors import Overloaded
from tts_engine.engine.stream import Stream

# How long each kind may wait. A response that was displaced has a client who cannot ask again.
CALL_TIMEOUT_S = 60.0
DISPLACED_TIMEOUT_S = 600.0
REQUEST_TIMEOUT_S = 120.0
# This many calls may wait, and as many new requests besides.
MAX_WAITING = 256

# Each stream has its deadline. A queue has one timeout, so its deadlines are in order.
_Queue = OrderedDict[Stream, float]


class WaitingLine:
    """Calls go first, then the responses that gave way to a call, and then new requests."""

    def __init__(self) -> None:
        self._calls, self._displaced, self._requests = _Queue(), _Queue(), _Queue()
        self._queues = self._calls, self._displaced, self._requests

    def __bool__(self) -> bool:
        return any(self._queues)

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    @property
    def first(self) -> Stream:
        return next(stream for queue in self._queues for stream in queue)

    def join(self, stream: Stream, now: float) -> None:
        queue = self._calls if stream.is_call else self._requests
        if len(queue) >= MAX_WAITING:
            raise Overloaded("too many utterances are waiting for the engine; try again soon")
        queue[stream] = now + (CALL_TIMEOUT_S if stream.is_call else REQUEST_TIMEOUT_S)
        stream.is_waiting = True

    def rejoin(self, stream: Stream, now: float) -> None:
        """A displaced response is never refused. There are no more of them than slots."""
        self._displaced[stream] = now + DISPLACED_TIMEOUT_S
        stream.is_waiting = True

    def leave(self, stream: Stream) -> None:
        for queue in self._queues:
            queue.pop(stream, None)
        stream.is_waiting = False

    def overdue(self, now: float) -> Stream | None:
        """A stream whose deadline has passed. It stays in the line until it leaves."""
        for queue in self._queues:
            if queue and queue[first := next(iter(queue))] <= now:
                return first
        return None
