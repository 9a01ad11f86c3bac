"""Follows every call, for back ends that learn of one only once it has begun."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from media_server.call.call import Call
from media_server.call.events import CallEnded, CallStarted, Event
from media_server.call.leg import JsonEvent
from media_server.call.registry import Calls

# Long enough for any bot to attach. One that has been restarted must not act on old digits again.
_REPLAY_S = 15.0
_MAX_REPLAYED = 512

Watcher = Callable[[JsonEvent], None]


class _Replayed(NamedTuple):
    whole: JsonEvent
    for_visitor: JsonEvent | None


class CallEventHub:
    def __init__(self, calls: Calls) -> None:
        self._watchers: list[Watcher] = []
        # By call: the `call.started` of those that are up, and all events of those just begun.
        self._up: dict[str, JsonEvent] = {}
        self._openings: dict[str, deque[_Replayed]] = {}
        calls.on_open.append(self._adopt)

    @contextmanager
    def watch(self, watcher: Watcher) -> Iterator[list[JsonEvent]]:
        """Gives the starts of the calls that are up. `watcher` gets each later start and end."""
        self._watchers.append(watcher)
        try:
            yield list(self._up.values())
        finally:
            self._watchers.remove(watcher)

    def opening(self, call: Call, *, visitor: bool) -> list[JsonEvent]:
        """The events since `call.started`, or none if that was long ago."""
        kept = self._openings.get(call.id, ())
        return [event for each in kept if (event := each.for_visitor if visitor else each.whole)]

    def _adopt(self, call: Call) -> None:
        loop = asyncio.get_running_loop()
        self._openings[call.id] = deque(maxlen=_MAX_REPLAYED)
        expiry: asyncio.TimerHandle | None = None

        def on_event(event: Event) -> None:
            nonlocal expiry
            if (serialized := call.events.serialize(event)) is None:
                return
            if isinstance(event, CallStarted):
                expiry = loop.call_later(_REPLAY_S, self._openings.pop, call.id, None)
                self._up[call.id] = serialized | {"transport": call.leg.transport}
                self._broadcast(self._up[call.id])
            elif isinstance(event, CallEnded):
                self._openings.pop(call.id, None)
                if expiry:
                    expiry.cancel()
                    del self._up[call.id]
                    self._broadcast(serialized)
            elif call.id in self._openings:
                for_visitor = call.events.serialize(event, visitor=True)
                self._openings[call.id].append(_Replayed(serialized, for_visitor))

        call.events.subscribe(on_event)

    def _broadcast(self, event: JsonEvent) -> None:
        for watcher in self._watchers:
            watcher(event)
