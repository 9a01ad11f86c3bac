"""What a socket's frames mean, whoever is at its far end."""

from dataclasses import dataclass
from typing import Protocol

from media_server.audio.pcm_codec import PcmCodec
from media_server.call.leg import JsonEvent
from sayline_core.audio.pcm import Pcm

Frame = str | bytes


class BadFrame(Exception):
    """The peer has broken its protocol. The message completes "the peer sent"."""


@dataclass(frozen=True)
class Audio:
    data: bytes


@dataclass(frozen=True)
class Mark:
    number: int


@dataclass(frozen=True)
class Digit:
    digit: str


@dataclass(frozen=True)
class Message:
    text: str


@dataclass(frozen=True)
class Stop:
    pass


@dataclass(frozen=True)
class Ignored:
    what: str


ParsedFrame = Audio | Mark | Digit | Message | Stop | Ignored


class Dialect(Protocol):
    """Translates one socket's frames. It does no I/O and reads no clock."""

    transport: str
    # The rate of the audio that is sent to the caller.
    sample_rate: int
    # Decodes the caller's audio.
    codec: PcmCodec

    def read(self, frame: Frame) -> ParsedFrame | None:
        """Raises `BadFrame`, and nothing else."""

    def audio(self, pcm: Pcm) -> Frame: ...

    def mark(self, number: int) -> Frame: ...

    def clear(self) -> Frame: ...

    def event(self, event: JsonEvent) -> Frame | None: ...
