"""Delivers one call's events to its subscribers, and decides which of them clients are sent."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial

from media_server.call import visitors
from media_server.call.clock import now
from media_server.call.events import (
    CallEnded,
    CallStarted,
    ErrorReported,
    Event,
    OnEvent,
    SpeechWord,
    TurnDrafted,
    TurnProgressed,
    to_json,
)
from media_server.call.leg import JsonEvent
from sayline_core.errors import ApiError
from sayline_core.token_bucket import TokenBucket

logger = logging.getLogger(__name__)

_WORD_EVENTS = SpeechWord | TurnProgressed | TurnDrafted
# Only a client that floods its call with bad messages causes more errors than this.
_LOG_LINES_PER_S, _MAX_LOG_LINES_AT_ONCE = 1, 100


class EventStream:
    def __init__(self, log_ids: Mapping[str, str]) -> None:
        self.started: CallStarted | None = None
        # Whether `CallEnded` has been emitted. Nothing is delivered after that.
        self.has_ended = False
        # Whether clients are sent `speech.word` and `caller.partial`.
        self.word_events = False
        self._log_ids = log_ids
        self._log_lines = TokenBucket(_LOG_LINES_PER_S, _MAX_LOG_LINES_AT_ONCE)
        self._subscribers: list[OnEvent] = []

    def emit(self, event: Event) -> None:
        if self.has_ended:
            return
        match event:
            case CallStarted():
                self.started = event
            case CallEnded():
                self.has_ended = True
            case ErrorReported(code, message) if self._log_lines.spend(1, now()):
                # As an exception, so that the log withholds what the message quotes.
                error = ApiError(code, message)
                logger.warning("%s in a call: %s", code, error, extra=self._log_ids)
        for on_event in self._subscribers:
            on_event(event)

    def subscribe(self, on_event: OnEvent) -> Callable[[], None]:
        """Give `on_event` each event as it happens. Returns the function that unsubscribes it.

        A subscriber that comes late still gets `CallStarted` first.
        """
        if self.started:
            on_event(self.started)
        self._subscribers.append(on_event)
        return partial(self._subscribers.remove, on_event)

    def watch(self, send: Callable[[JsonEvent], None], *, visitor: bool = False) -> ExitStack:
        """Send a client the events, serialised, until the result is closed."""

        def on_event(event: Event) -> None:
            if serialized := self.serialize(event, visitor=visitor):
                send(serialized)

        watching = ExitStack()
        watching.callback(self.subscribe(on_event))
        return watching

    def serialize(self, event: Event, *, visitor: bool = False) -> JsonEvent | None:
        """The event as this call's clients receive it, or None if they do not."""
        shown = visitors.visible_part(event) if visitor else event
        is_unwanted = isinstance(event, _WORD_EVENTS) and not self.word_events
        return None if is_unwanted or not shown else to_json(shown)
