"""Makes frames of ids that nothing has constrained, by the slot that each id names."""

from collections.abc import Iterable

from tts_engine.runners.interface import FrameLayout


class Resync:
    """One stream's ids in, its frames out. A wrong, extra or missing id spoils one frame at most.

    An id in the expected slot is taken at once, so a sound stream is never delayed. Any other is
    in doubt until the next one: if that follows on from it, the model has really jumped there.

    A frame that has most of its codes takes the rest from the frame before. That smears a sound,
    where dropping the frame would cut 85 ms out of a word, which can be a whole consonant.
    """

    def __init__(self, layout: FrameLayout) -> None:
        self._layout = layout
        self._codes: dict[int, int] = {}  # of the frame being filled, by slot
        self._expected = 0
        self._doubted: tuple[int, int] | None = None
        self._previous: list[int] | None = None

    def feed(self, ids: Iterable[int]) -> list[list[int]]:
        layout = self._layout
        frames: list[list[int]] = []
        for token in ids:
            slot, code = divmod(token - layout.first_id, layout.codebook_size)
            if not 0 <= slot < layout.slots:
                continue
            doubted, self._doubted = self._doubted, None
            if slot == self._expected:
                self._place(slot, code, frames)
            elif doubted and slot == (doubted[0] + 1) % layout.slots:
                self._place(*doubted, frames)
                self._place(slot, code, frames)
            else:
                self._doubted = slot, code
        return frames

    def finish(self) -> list[list[int]]:
        """What can be saved of a frame that the stream ended in."""
        frames: list[list[int]] = []
        if self._doubted and self._doubted[0] > self._expected:
            self._place(*self._doubted, frames)
        self._close_frame(frames)
        return frames

    def _place(self, slot: int, code: int, frames: list[list[int]]) -> None:
        if slot < self._expected:
            self._close_frame(frames)
        self._codes[slot] = code
        self._expected = slot + 1
        if self._expected == self._layout.slots:
            self._close_frame(frames)

    def _close_frame(self, frames: list[list[int]]) -> None:
        codes, slots = self._codes, self._layout.slots
        self._codes, self._expected = {}, 0
        if len(codes) == slots:
            self._previous = list(codes.values())
        elif self._previous and 2 * len(codes) > slots:
            self._previous = [codes.get(slot, code) for slot, code in enumerate(self._previous)]
        else:
            return
        frames.append(self._previous)
