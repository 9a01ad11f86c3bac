"""The `TokenRunner` on our own Llama. Requests join and leave between frames."""

import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tts_engine.graphs import Capture
from tts_engine.llm.cache import PAGE_TOKENS, PageBook
from tts_engine.llm.frames import PROMPT_TOKENS, FrameStep, Reads, Writes
from tts_engine.llm.model import Llama
from tts_engine.token_runner import FrameLayout, NoFrame, Stepped, TokenRequest

Integers = NDArray[np.int64]

# How long a step takes when all its requests are waiting for pages, so that nothing spins.
_PAGE_WAIT_S = 0.005


class TorchRunner:
    """Keeps the books on the host, and `FrameStep` does the work.

    The device is idle while the books are kept, so they are arrays by seat, and not objects.
    """

    def __init__(
        self, model: Llama, layout: FrameLayout, batch_size: int, capture: Capture | None
    ) -> None:
        seats, context = model.cache.seats, model.cache.context
        self.model = model
        self.batch_size = batch_size
        self.context = context
        self.book = PageBook(seats, model.cache.pages, context)
        self._layout = layout
        self._slots = np.arange(layout.slots)
        self._step = FrameStep(model, layout, batch_size, capture)
        self._seats: dict[TokenRequest, int] = {}

        # By position: the prompt and all that has been made, and the draw for the token after.
        self._tokens = np.zeros((seats, context), np.int32)
        self._draws = np.zeros((seats, context), np.float32)
        # Positions: of the newest token, which is never in the cache yet; of the prompt's last; and
        # of the first that a stop may follow.
        self._newest, self._prompt_end, self._earliest_stop = np.zeros((3, seats), np.int64)
        self._settings = np.zeros((seats, 4))

    def add(self, request: TokenRequest) -> bool:
        slots, length = self._layout.slots, len(request.prompt)
        most = request.max_frames * slots
        if length + most > self.context:
            raise ValueError(f"a request may hold at most {self.context} tokens")
        seat = self.book.open(length + min(request.likely_frames * slots, most))
        if seat is None:
            return False
        self._seats[request] = seat
        self._tokens[seat, :length] = request.prompt
        self._newest[seat] = self._prompt_end[seat] = end = length - 1
        self._earliest_stop[seat] = end + request.min_frames * slots
        self._draws[seat, end : end + most] = np.random.default_rng(request.seed).random(
            most, np.float32
        )
        top_k = request.top_k or 2 * self._layout.codebook_size
        self._settings[seat] = request.temperature, request.top_p, top_k, request.repetition_penalty
        return True

    def step(self, requests: Sequence[TokenRequest]) -> list[Stepped]:
        layout, seats = self._layout, [self._seats[request] for request in requests]
        housed = self._house(np.array(seats))
        if not len(housed):
            time.sleep(_PAGE_WAIT_S)
            return [NoFrame.NOT_YET] * len(requests)

        # Prompts are read in order, as far as this step's allowance goes.
        unread = self._newest[housed] - self.book.filled[housed]
        reading = np.clip(PROMPT_TOKENS - (unread.cumsum() - unread), 0, unread)
        ready = housed[reading == unread]
        codes = self._step(self._reads(ready, housed, reading), self._writes(ready))

        # Only now do the books change, so that a step that ran out of memory left no trace.
        ids = layout.first_id + layout.codebook_size * self._slots + codes
        self._tokens[ready[:, None], self._newest[ready, None] + 1 + self._slots] = ids
        self._newest[ready] += layout.slots
        self.book.filled[housed] += reading
        self.book.filled[ready] += layout.slots
        frames: dict[int, Stepped] = dict(zip(ready.tolist(), codes.tolist(), strict=True))
        for seat in ready[codes[:, 0] == layout.codebook_size].tolist():
            frames[seat] = NoFrame.STOPPED
        return [frames.get(seat, NoFrame.NOT_YET) for seat in seats]

    def abort(self, request: TokenRequest) -> None:
        self.book.close(self._seats.pop(request))

    def close(self) -> None:
        """It has nothing outside this process."""

    def _house(self, seats: Integers) -> Integers:
        """Those that have pages for another frame, once all have asked: asking may evict."""
        needs = self._newest[seats] + self._layout.slots
        short = self.book.held[seats] * PAGE_TOKENS < needs
        for seat, tokens in zip(seats[short].tolist(), needs[short].tolist(), strict=True):
            self.book.grow(seat, tokens)
        housed: Integers = seats[self.book.held[seats] * PAGE_TOKENS >= needs]
        return housed

    def _reads(self, ready: Integers, housed: Integers, counts: Integers) -> Reads:
        """The newest token of each that is ready, and then so many unread ones of each."""
        starts = self.book.filled[housed] - (counts.cumsum() - counts)
        seats = np.append(ready, housed.repeat(counts))
        at = np.append(self._newest[ready], starts.repeat(counts) + np.arange(counts.sum()))
        return Reads(self._tokens[seats, at], seats, at, self.book.table[seats, at // PAGE_TOKENS])

    def _writes(self, seats: Integers) -> Writes:
        newest = self._newest[seats]
        positions = newest[:, None] + self._slots
        return Writes(
            seats,
            newest,
            last_pages=self.book.table[seats, positions[:, -1] // PAGE_TOKENS],
            is_first=newest == self._prompt_end[seats],
            may_stop=newest >= self._earliest_stop[seats],
            settings=self._settings[seats],
            draws=self._draws[seats[:, None], positions],
        )
