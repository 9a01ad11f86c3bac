"""What generates codec tokens for a back end, a frame at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from sayline_core.errors import EngineError


@dataclass(frozen=True)
class FrameLayout:
    """An audio id is `first_id + codebook_size * frame position + code`."""

    first_id: int
    frame_size: int
    codebook_size: int
    stop_id: int

    def ids_at(self, frame_pos: int) -> range:
        start = self.first_id + self.codebook_size * frame_pos
        return range(start, start + self.codebook_size)

    def token_ids(self, frames: Iterable[Sequence[int]]) -> list[int]:
        return [self.ids_at(at)[code] for frame in frames for at, code in enumerate(frame)]


@dataclass(frozen=True, eq=False)
class TokenRequest:
    prompt: Sequence[int]
    max_frames: int
    temperature: float
    top_p: float
    top_k: int  # 0 for all
    repetition_penalty: float
    seed: int
    # The model may not stop sooner than this.
    min_frames: int = 0
    # A guess, by which room is set aside.
    likely_frames: int = 0
    # How many of the prompt's first tokens other requests are likely to begin with too.
    shared_tokens: int = 0


class NoFrame(Enum):
    """Why a step has no frame for a request."""

    NOT_YET = auto()
    STOPPED = auto()  # the model chose to
    CUT_OFF = auto()  # it ran out of tokens first


# A frame's codes, one for each frame position; or why there are none. An error ends that request
# alone.
Stepped = list[int] | NoFrame | EngineError


class TokenRunner(Protocol):
    """Its methods block, and are called on one thread at a time."""

    # The most tokens that one request may hold, prompt included.
    context: int

    def add(self, request: TokenRequest) -> bool:
        """Take a request on, or return False while there is no room for it."""

    def step(self, requests: Sequence[TokenRequest]) -> list[Stepped]:
        """Each request's next frame. The most urgent request comes first.

        One that has ended, or has had `max_frames`, must not be stepped again.
        """

    def abort(self, request: TokenRequest) -> None:
        """Free all that a request holds. Every request that was added ends this way."""

    def close(self) -> None:
        """Stop whatever would outlive this process."""
