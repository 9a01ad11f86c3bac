"""Streams a codec that is not causal, by decoding windows that overlap.

    | context |  stride  | held back |

Only the stride is given out. The context is there so that it sounds as in a whole decode, and the
newest frames are held back because they will sound different once their successors are known.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from sayline_core.audio.pcm import Samples
from tts_engine.models.higgs.codec import FRAME_SAMPLES, Codec
from tts_engine.models.higgs.delay import Codes

# How far the decoder looks to each side. With this much context and hold-back, a seam is exact.
REACH_FRAMES = 10
# The first chunk gives up some of that for time: each frame held back is one more step of the LLM.
FIRST_STRIDE_FRAMES = 4
FIRST_HOLD_BACK_FRAMES = 3
# A longer one would save decoding, but must be made within the scheduler's `WELL_FED_S`: a listener
# may have no more than that buffered when its turn comes.
STRIDE_FRAMES = 8
# At the slowest pace that admission allows, the model gains a frame on its listener for this many
# given out. Each frame gained goes to the hold-back until seams are exact, and then to the stride.
_FRAMES_PER_GAIN = 4
# While seams are not exact, a chunk fades in from how the last window went on, so none can click.
_FADE_IN = np.linspace(0, 1, 120, endpoint=False, dtype=np.float32)


class FrameStream:
    """One piece's frames on their way to being audio. When they go depends on nothing else."""

    def __init__(self, first_chunk_frames: int | None = None) -> None:
        self._stride = first_chunk_frames or FIRST_STRIDE_FRAMES
        self._hold_back = FIRST_HOLD_BACK_FRAMES
        if first_chunk_frames == 0:
            self._stride, self._hold_back = STRIDE_FRAMES, REACH_FRAMES
        self._gains_spent = 0
        # The frames of the next window so far. Older ones are dropped.
        self.window: list[Codes] = []
        self._fade_from: Samples | None = None
        self.added_frames = 0
        self.given_frames = 0
        self.closed = False

    def add(self, frame: Codes) -> None:
        self.window.append(frame)
        self.added_frames += 1

    def close(self) -> None:
        """No frame follows, so nothing need be held back."""
        self.closed = True

    @property
    def due_frames(self) -> int:
        """How many frames should be given out now."""
        waiting = self.added_frames - self.given_frames
        if self.closed:
            return waiting
        return self._stride if waiting >= self._stride + self._hold_back else 0

    def take(self, decoded: Samples) -> Samples:
        """Cut what is due from the decode of `window`, and move on."""
        due = self.due_frames
        context = len(self.window) - (self.added_frames - self.given_frames)
        start, end = context * FRAME_SAMPLES, (context + due) * FRAME_SAMPLES
        chunk = decoded[start:end].copy()
        if self._fade_from is not None:
            opening = chunk[: len(_FADE_IN)]
            opening += (1 - _FADE_IN) * (self._fade_from - opening)
        self._fade_from = decoded[end : end + len(_FADE_IN)].copy()
        self.given_frames += due
        del self.window[: max(0, context + due - REACH_FRAMES)]
        self._grow()
        return chunk

    def _grow(self) -> None:
        if self._gains_spent < self.given_frames // _FRAMES_PER_GAIN:
            self._gains_spent += 1
            if self._hold_back < REACH_FRAMES:
                self._hold_back += 1
            else:
                self._stride += 1
        self._stride = min(self._stride, STRIDE_FRAMES)


def vocode(codec: Codec, streams: Sequence[FrameStream]) -> dict[FrameStream, Samples]:
    """A chunk for each stream that has one due. If this raises, no stream has changed."""
    # Padding would be heard, so only windows of one length share a batch. Once strides have
    # stopped growing, that is all of them.
    batches: defaultdict[int, list[FrameStream]] = defaultdict(list)
    for stream in streams:
        if stream.due_frames:
            batches[len(stream.window)].append(stream)
    decoded: dict[FrameStream, Samples] = {}
    for batch in batches.values():
        decoded |= zip(batch, codec.decode(np.array([each.window for each in batch])), strict=True)
    return {stream: stream.take(samples) for stream, samples in decoded.items()}
