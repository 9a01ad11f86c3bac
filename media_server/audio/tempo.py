"""Changes how fast speech goes, and leaves its pitch alone."""

from contextlib import suppress
from fractions import Fraction

import av
import numpy as np

from sayline_core.audio.pcm import Pcm
from sayline_core.audio.resampling import from_frames, to_frame

# The filter drops what is left in its window at the end, so this much silence pushes it out.
_FLUSH_S = 0.4


class Tempo:
    """Takes speeds from 0.25 to 4. The result is at most 20 ms over the length that they ask."""

    def __init__(self, speed: float, sample_rate: int) -> None:
        self._speed = speed
        self._rate = sample_rate
        self._taken_samples = self._given_samples = 0
        # One filter cannot go under 0.5, and over 2 it skips audio instead of blending it.
        stages = [speed] if 0.5 <= speed <= 2 else [speed**0.5] * 2
        graph = self._graph = av.filter.Graph()
        source = graph.add_abuffer(
            sample_rate=sample_rate, format="s16", layout="mono", time_base=Fraction(1, sample_rate)
        )
        # It holds back up to a frame of the size that it was last given, so frames are kept small.
        filters = [graph.add("asetnsamples", "512")]
        filters += [graph.add("atempo", str(stage)) for stage in stages]
        graph.link_nodes(source, *filters, graph.add("abuffersink")).configure()

    def stretch(self, pcm: Pcm) -> Pcm:
        if not len(pcm):
            return pcm
        self._graph.push(to_frame(pcm, self._rate, self._taken_samples))
        frames = []
        with suppress(av.BlockingIOError):  # it has no more for now
            while isinstance(frame := self._graph.pull(), av.AudioFrame):
                frames.append(frame)
        stretched = from_frames(frames)
        self._taken_samples += len(pcm)
        self._given_samples += len(stretched)
        return stretched

    def finish(self) -> Pcm:
        owed = round(self._taken_samples / self._speed) - self._given_samples
        tail = self.stretch(np.zeros(round(_FLUSH_S * self._rate), np.int16))
        return tail[: max(owed, len(np.trim_zeros(tail, "b")))]
