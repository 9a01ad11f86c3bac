"""What generates codec tokens for a back end, a frame at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class FrameLayout:
    """Audio ids: `first_id + codebook_size * slot + code`, with `stop_id` between frames."""

    first_id: int
    slots: int
    codebook_size: int
    stop_id: int

    def slot_ids(self, slot: int) -> range:
        start = self.first_id + self.codebook_size * slot
        return range(start, start + self.codebook_size)


@dataclass(frozen=True, eq=False)
class TokenRequest:
    prompt: Sequence[int]
    max_frames: int
    temperature: float
    top_p: float
    top_k: int  # 0 for all
    repetition_penalty: float
    seed: int


class TokenRunner(Protocol):
    # The most tokens that one request may hold, prompt included.
    context: int

    def add(self, request: TokenRequest) -> bool:
        """Take a request on, or return False while there is no room for it."""

    def step(self, requests: Sequence[TokenRequest]) -> list[list[int] | None]:
        """Each request's next frame of codes, or None if it has stopped.

        A request that has stopped, or has had `max_frames`, must not be stepped again.
        """

    def abort(self, request: TokenRequest) -> None:
        """Free all that a request holds. Every request that was added ends this way."""
