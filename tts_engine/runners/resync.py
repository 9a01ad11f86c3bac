"""Makes frames of ids that nothing has constrained, by the frame position that each id names."""

from collections.abc import Iterable

from tts_engine.runners.interface import FrameLayout


class Resync:
    """One stream's ids in, its frames out. A wrong, extra or missing id spoils one frame at most.

    An id in the expected frame position is taken at once, so a sound stream is never delayed. Any
    other is in doubt until the next one: if that follows on from it, the model has really jumped
    there.

    A frame that has most of its codes takes the rest from the frame before. That smears a sound,
    where dropping the frame would cut 85 ms out of a word, which can be a whole consonant.
    """

    def __init__(self, layout: FrameLayout) -> None:
        self._layout = layout
        self._codes: dict[int, int] = {}  # of the frame being filled, by frame position
        self._expected = 0
        self._doubted: tuple[int, int] | None = None
        self._previous: list[int] | None = None

    def feed(self, ids: Iterable[int]) -> list[list[int]]:
        layout = self._layout
        frames: list[list[int]] = []
        for token in ids:
            frame_pos, code = divmod(token - layout.first_id, layout.codebook_size)
            if not 0 <= frame_pos < layout.frame_size:
                continue
            doubted, self._doubted = self._doubted, None
            if frame_pos == self._expected:
                self._place(frame_pos, code, frames)
            elif doubted and frame_pos == (doubted[0] + 1) % layout.frame_size:
                self._place(*doubted, frames)
                self._place(frame_pos, code, frames)
            else:
                self._doubted = frame_pos, code
        return frames

    def finish(self) -> list[list[int]]:
        """What can be saved of a frame that the stream ended in."""
        frames: list[list[int]] = []
        if self._doubted and self._doubted[0] > self._expected:
            self._place(*self._doubted, frames)
        self._close_frame(frames)
        return frames

    def _place(self, frame_pos: int, code: int, frames: list[list[int]]) -> None:
        if frame_pos < self._expected:
            self._close_frame(frames)
        self._codes[frame_pos] = code
        self._expected = frame_pos + 1
        if self._expected == self._layout.frame_size:
            self._close_frame(frames)

    def _close_frame(self, frames: list[list[int]]) -> None:
        codes, frame_size = self._codes, self._layout.frame_size
        self._codes, self._expected = {}, 0
        if len(codes) == frame_size:
            self._previous = list(codes.values())
        elif self._previous and 2 * len(codes) > frame_size:
            self._previous = [
                codes.get(frame_pos, code) for frame_pos, code in enumerate(self._previous)
            ]
        else:
            return
        frames.append(self._previous)
