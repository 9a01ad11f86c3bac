"""What passes between a call and one of its events sockets."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal

from aiohttp import WSCloseCode
from pydantic import BaseModel, ConfigDict, ValidationError

from media_server.call.call import Call
from media_server.call.clock import now
from media_server.call.leg import JsonEvent
from media_server.call.messages import Say, dump_event, parse_message
from media_server.transports.websocket.outbox import Outbox
from sayline_core.errors import ApiError
from signaling.calls.backlog import Backlog, numbered
from signaling.calls.groups.group import Assignment
from signaling.http.errors import describe

# A reader that falls this far behind is dropped. The calls go on.
_MAX_UNSENT_EVENTS = 1024
_SEND_TIMEOUT_S = 10.0
# As many as a call can have queued.
_MAX_OPEN_TEXTS = 64

# A back end holds a key, and asks for what it has missed. It may have come in place of another.
Role = Literal["visitor", "client", "back_end"]


class EventOutbox(Outbox):
    def __init__(self) -> None:
        super().__init__(_MAX_UNSENT_EVENTS, lambda _: 1, _SEND_TIMEOUT_S)

    def put_event(self, event: JsonEvent) -> None:
        self.put(dump_event(event))

    def catch_up(self, events: Iterable[JsonEvent]) -> None:
        """Events from before the reader came do not count against its limit."""
        for event in events:
            self.limit += 1
            self.put_event(event)


class Commit(BaseModel):
    """An owner has handled the caller's input up to this `seq`."""

    model_config = ConfigDict(extra="forbid", strict=True)

    type: Literal["commit"]
    seq: int


@dataclass
class Attachment:
    call: Call
    backlog: Backlog
    replay: bool
    acks: bool
    role: Role
    # Set if the back end owns the call for a group.
    assignment: Assignment | None = None
    outbox: EventOutbox = field(default_factory=EventOutbox)
    # The utterances for which a back end has promised more text.
    _open_texts: deque[str] = field(default_factory=lambda: deque(maxlen=_MAX_OPEN_TEXTS))

    @contextmanager
    def following(self) -> Iterator[None]:
        with self.call.events.watch(self._pass_on, visitor=self.role == "visitor"):
            self.outbox.catch_up(self._missed())
            try:
                yield
            finally:
                if self.role == "back_end":
                    self._leave()

    def receive(self, data: str | bytes) -> None:
        if not self.acks:
            self.call.receive_from(data, visitor=self.role == "visitor")
        elif self.call.count_message():
            try:
                self._handle(data)
            except ApiError as error:
                self.outbox.put_event({"type": "ack", "error": describe(error)})
            else:
                self.outbox.put_event({"type": "ack"})

    def _handle(self, data: str | bytes) -> None:
        if self.assignment and (commit := _commit_in(data)):
            if commit.seq > self.backlog.seq:
                raise ApiError("invalid_request", "no event has had that seq yet", "seq")
            self.assignment.committed = max(self.assignment.committed, commit.seq)
            return
        self.call.handle(message := parse_message(data), visitor=self.role == "visitor")
        if isinstance(message, Say) and message.id:
            if message.id in self._open_texts:
                self._open_texts.remove(message.id)
            if message.more:
                self._open_texts.append(message.id)

    def _missed(self) -> list[JsonEvent]:
        if owned := self.assignment:
            return self.backlog.hand_over(owned.committed, now(), resumed=owned.is_resumed)
        return self.backlog.replay(visitor=self.role == "visitor") if self.replay else []

    def _pass_on(self, event: JsonEvent) -> None:
        if event["type"] == "call.started" and self.role == "back_end":
            resumed = self.assignment.is_resumed if self.assignment else self.backlog.was_left
            flags = {"resumed": resumed, "greeted": self.call.is_greeted}
            event = event | {name: True for name, holds in flags.items() if holds}
        self.outbox.put_event(numbered(event, self.backlog.seq) if self.assignment else event)
        if event["type"] == "call.ended":
            self.outbox.finish(WSCloseCode.OK)

    def _leave(self) -> None:
        self.backlog.was_left |= not self.assignment
        # A successor's speech would otherwise queue behind text that never comes.
        for id in self._open_texts:
            with suppress(ApiError):  # the utterance is over, or the call is
                self.call.say(Say(id=id))


def _commit_in(data: str | bytes) -> Commit | None:
    with suppress(ValidationError):
        return Commit.model_validate_json(data)
    return None
