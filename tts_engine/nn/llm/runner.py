"""The `TokenRunner` on our own Llama. Requests join and leave between frames."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tts_engine.nn.graphs import Capture, Download
from tts_engine.nn.llm.cache import PAGE_TOKENS
from tts_engine.nn.llm.frames import GENERATED, PROMPT_TOKENS, FrameStep, Reads, Writes
from tts_engine.nn.llm.model import Llama
from tts_engine.nn.llm.page_allocator import PageAllocator
from tts_engine.runners.interface import FrameLayout, NoFrame, Stepped, TokenRequest

Integers = NDArray[np.int64]

# How long a step takes when all its requests are waiting for pages, so that nothing spins.
_PAGE_WAIT_S = 0.005


@dataclass(frozen=True)
class _Launch:
    """A step that the device may still be working on."""

    slots: list[int]
    codes: Download
    # Slots whose request has ended since, and which may already have another.
    aborted: set[int] = field(default_factory=set)


class TorchRunner:
    """Keeps the requests' state on the host, in arrays by slot, and `FrameStep` does the work.

    A `pipelined` step launches the next frame and then reads the one before, so the device never
    waits for the host. A request's first step therefore has no frame, and one frame too many is
    made after a stop. This is the default on a GPU.
    """

    def __init__(
        self,
        model: Llama,
        layout: FrameLayout,
        batch_size: int,
        capture: Capture | None,
        pipelined: bool | None = None,
    ) -> None:
        slots, context = model.cache.slots, model.cache.context
        self.model = model
        self.batch_size = batch_size
        self.context = context
        self.pipelined = model.weights.head.is_cuda if pipelined is None else pipelined
        self.book = PageAllocator(slots, model.cache.pages, context)
        self._layout = layout
        self._frame_positions = np.arange(layout.frame_size)
        self._step = FrameStep(model, layout, batch_size, capture)
        self._slots: dict[TokenRequest, int] = {}
        self._in_flight: _Launch | None = None
        # By slot. A request that sits a step out has its frame kept here.
        self._frames: dict[int, Stepped] = {}

        # By position: the prompt and then `GENERATED`, and the draw for the token after.
        self._tokens = np.zeros((slots, context), np.int32)
        self._draws = np.zeros((slots, context), np.float32)
        # Positions: of the newest token, which is never in the cache yet; of the prompt's last; of
        # the first that a stop may follow; and of the last that may be made.
        self._newest, self._prompt_end, self._earliest_stop, self._last = np.zeros(
            (4, slots), np.int64
        )
        self._settings = np.zeros((slots, 4))

    def add(self, request: TokenRequest) -> bool:
        frame_size, length = self._layout.frame_size, len(request.prompt)
        most = request.max_frames * frame_size
        if length + most > self.context:
            raise ValueError(f"a request may hold at most {self.context} tokens")
        prefix = request.prompt[: min(request.shared_tokens, length - 1)]
        slot = self.book.open(length + min(request.likely_frames * frame_size, most), prefix)
        if slot is None:
            return False
        self._slots[request] = slot
        self._tokens[slot, :length] = request.prompt
        self._tokens[slot, length : length + most] = GENERATED
        self._newest[slot] = self._prompt_end[slot] = end = length - 1
        self._earliest_stop[slot] = end + request.min_frames * frame_size
        self._last[slot] = end + most
        self._draws[slot, end : end + most] = np.random.default_rng(request.seed).random(
            most, np.float32
        )
        top_k = request.top_k or 2 * self._layout.codebook_size
        self._settings[slot] = request.temperature, request.top_p, top_k, request.repetition_penalty
        return True

    def step(self, requests: Sequence[TokenRequest]) -> list[Stepped]:
        slots = [self._slots[request] for request in requests]
        launch = self._launch(np.array(slots))
        due, self._in_flight = (self._in_flight, launch) if self.pipelined else (launch, None)
        if due:
            self._collect(due)
        elif not launch and self._frames.keys().isdisjoint(slots):
            time.sleep(_PAGE_WAIT_S)
        return [self._frames.pop(slot, NoFrame.NOT_YET) for slot in slots]

    def abort(self, request: TokenRequest) -> None:
        """The device works in order, so the slot and its pages can be given out again at once."""
        slot = self._slots.pop(request)
        self.book.close(slot)
        self._frames.pop(slot, None)
        if self._in_flight:
            self._in_flight.aborted.add(slot)

    def close(self) -> None:
        """It has nothing outside this process."""

    def _launch(self, slots: Integers) -> _Launch | None:
        housed = self._house(slots[self._newest[slots] < self._last[slots]])
        if not len(housed):
            return None
        for slot, pages in self.book.cached_prefixes(housed):
            self._step.map_pages(slot, pages)

        # Prompts are read in order, as far as this step's allowance goes.
        unread = self._newest[housed] - self.book.filled[housed]
        reading = np.clip(PROMPT_TOKENS - (unread.cumsum() - unread), 0, unread)
        ready = housed[reading == unread]
        codes = self._step.launch(self._reads(ready, housed, reading), self._writes(ready))

        # Only now does the state change, so that a step that ran out of memory left no trace.
        self._newest[ready] += self._layout.frame_size
        self.book.fill(housed, reading + self._layout.frame_size * (reading == unread))
        return _Launch(ready.tolist(), codes)

    def _collect(self, launch: _Launch) -> None:
        stop = self._layout.codebook_size
        for slot, codes in zip(launch.slots, launch.codes.wait().tolist(), strict=True):
            if slot not in launch.aborted:
                self._frames[slot] = NoFrame.STOPPED if codes[0] == stop else codes

    def _house(self, slots: Integers) -> Integers:
        """Those that have pages for another frame, once all have asked: asking may evict."""
        needs = self._newest[slots] + self._layout.frame_size
        short = self.book.held[slots] * PAGE_TOKENS < needs
        for slot, tokens in zip(slots[short].tolist(), needs[short].tolist(), strict=True):
            self.book.grow(slot, tokens)
        housed: Integers = slots[self.book.held[slots] * PAGE_TOKENS >= needs]
        return housed

    def _reads(self, ready: Integers, housed: Integers, counts: Integers) -> Reads:
        """The newest token of each that is ready, and then so many unread ones of each."""
        starts = self.book.filled[housed] - (counts.cumsum() - counts)
        slots = np.append(ready, housed.repeat(counts))
        at = np.append(self._newest[ready], starts.repeat(counts) + np.arange(counts.sum()))
        return Reads(self._tokens[slots, at], slots, at, self.book.table[slots, at // PAGE_TOKENS])

    def _writes(self, slots: Integers) -> Writes:
        newest = self._newest[slots]
        positions = newest[:, None] + self._frame_positions
        return Writes(
            slots,
            newest,
            last_pages=self.book.table[slots, positions[:, -1] // PAGE_TOKENS],
            is_first=newest == self._prompt_end[slots],
            may_stop=newest >= self._earliest_stop[slots],
            settings=self._settings[slots],
            draws=self._draws[slots[:, None], positions],
        )
