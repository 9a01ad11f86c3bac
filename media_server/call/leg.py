"""The interface between a call and its transport, from both sides."""

from typing import Any, Protocol, runtime_checkable

from sayline_core.audio.pcm import Pcm

PACKET_S = 0.02
CALLER_RATE = 16000

# An event as clients receive it. `events.to_json` makes these from the call's typed events.
JsonEvent = dict[str, Any]


class CallHandler(Protocol):
    """The call, as its transport sees it. Nothing here blocks or raises."""

    def connected(self, **about: Any) -> None:
        """`about` is what a phone line knows: `caller_id`, `called_id`, `parameters`."""

    def pull(self) -> Pcm:
        """The next `PACKET_S` of audio to send. The transport's pace is the call's clock."""

    def hear(self, pcm: Pcm) -> None:
        """The caller's audio, at `CALLER_RATE`, as soon as it arrives."""

    def receive(self, message: str | bytes) -> None:
        """A JSON message from the caller."""

    def dtmf(self, digit: str) -> None:
        """The caller has pressed a key."""

    def end(self, reason: str) -> None: ...


class CallLeg(Protocol):
    transport: str
    # The rate at which it wants to pull.
    sample_rate: int

    def attach(self, line: CallHandler) -> None: ...

    def send(self, event: JsonEvent) -> None:
        """Pass an event to the caller, if the transport has a way to."""

    async def close(self) -> None:
        """Deliver the events already sent, if that is quick, and free everything."""


@runtime_checkable
class PacketLeg(Protocol):
    """A `CallLeg` whose audio comes in packets that the network may lose."""

    def figures(self) -> dict[str, int]:
        """The counts `packets_received` and `packets_lost`."""


@runtime_checkable
class QueueingLeg(Protocol):
    """A `CallLeg` whose far end queues audio, and says how far it has played.

    It is handed speech ahead of time, and no silence. It still pulls, to be the call's clock, but
    sends none of that: it is what the far end should be playing just then.
    """

    # The highest number that the far end has returned, or 0.
    returned_mark: int

    def play(self, pcm: Pcm) -> None: ...

    def mark(self, number: int) -> None:
        """Ask for this back once all before it has played. The numbers count up from 1."""

    def clear(self) -> None:
        """Drop what is queued. Its marks may be returned all the same."""
