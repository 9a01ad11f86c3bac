"""Follows every call, for back ends that learn of one only once it has begun."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from media_server.call.call import Call
from media_server.call.leg import Event
from media_server.call.registry import Calls

# Long enough for any bot to attach. One that has been restarted must not act on old digits again.
_REPLAY_S = 15.0
_MAX_REPLAYED = 512

Watcher = Callable[[Event], None]


class CallEventHub:
    def __init__(self, calls: Calls) -> None:
        self._watchers: list[Watcher] = []
        # By call: the `call.started` of those that are up, and all events of those just begun.
        self._up: dict[str, Event] = {}
        self._openings: dict[str, deque[Event]] = {}
        calls.on_open.append(self._adopt)

    @contextmanager
    def watch(self, watcher: Watcher) -> Iterator[list[Event]]:
        """Gives the starts of the calls that are up. `watcher` gets each later start and end."""
        self._watchers.append(watcher)
        try:
            yield list(self._up.values())
        finally:
            self._watchers.remove(watcher)

    def opening(self, call: Call) -> list[Event]:
        """The events since `call.started`, or none if that was long ago."""
        return list(self._openings.get(call.id, ()))

    def _adopt(self, call: Call) -> None:
        loop = asyncio.get_running_loop()
        self._openings[call.id] = deque(maxlen=_MAX_REPLAYED)

        def follow(event: Event) -> None:
            if event["type"] == "call.started":
                expiry = loop.call_later(_REPLAY_S, self._openings.pop, call.id, None)
                call.on_end.append(lambda _: expiry.cancel())
                self._up[call.id] = {**event, "transport": call.leg.transport}
                self._tell(self._up[call.id])
            elif event["type"] == "call.ended":
                self._openings.pop(call.id, None)
                if self._up.pop(call.id, None):
                    self._tell(event)
            elif call.id in self._openings:
                self._openings[call.id].append(event)

        call.keep_watching(follow)

    def _tell(self, event: Event) -> None:
        for watcher in self._watchers:
            watcher(event)
