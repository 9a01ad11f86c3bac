"""Joins the audio that successive workers make for one utterance into one stream."""

from dataclasses import replace

import numpy as np

from sayline_core.audio.resampling import StreamResampler
from tts_engine.interface import Chunk

# A voice that breaks off and starts its sentence again is easier to follow after a short pause.
_PAUSE_S = 0.12
_FADE_S = 0.005


class Splice:
    """Each worker counts characters and samples from zero, and may have another sample rate."""

    def __init__(self) -> None:
        self.restarted = False
        # The end of the last complete piece, which is where another worker would start.
        self.resume_char = 0
        # Where the current worker started.
        self._first_char = self._first_sample = 0
        self._samples = 0
        self._last: Chunk | None = None
        # The value of the last sample, while its piece has more to come.
        self._open_level: int | None = None
        self._worker_rate = 0
        self._resampler: StreamResampler | None = None

    def add(self, chunk: Chunk) -> Chunk:
        """Words that are spoken a second time were counted before, so their span is empty."""
        self._worker_rate = chunk.sample_rate
        reached = self._first_char + chunk.span[1]
        if self.restarted and self._last:
            spoken = self._last.span[1]
            chunk = replace(
                self._resampled(chunk, self._last.sample_rate) if self._samples else chunk,
                span=(spoken, max(spoken, reached)),
                piece_start=self._first_char + chunk.piece_start,
            )
        if chunk.ends_piece:
            self.resume_char, self._open_level = reached, None
        elif chunk.pcm.any():
            self._open_level = int(chunk.pcm[-1])
        return self._count(chunk)

    def restart(self) -> Chunk | None:
        """Prepares for the next worker. Returns a pause to play first if a piece was cut off."""
        pause = None
        if (last := self._last) and self._open_level is not None:
            pcm = np.zeros(round(_PAUSE_S * last.sample_rate), np.int16)
            fade = round(_FADE_S * last.sample_rate)
            pcm[:fade] = np.linspace(self._open_level, 0, fade)  # A step down to zero would click.
            span = (last.span[1],) * 2
            pause = self._count(Chunk(pcm, last.sample_rate, span, piece_start=last.piece_start))
        self._first_char, self._first_sample = self.resume_char, self._samples
        self.restarted, self._open_level, self._resampler = True, None, None
        return pause

    def worker_samples(self, samples: int) -> int:
        """How many of the current worker's own samples lie in the first `samples` of the stream."""
        if not self._last:
            return 0
        return max(0, samples - self._first_sample) * self._worker_rate // self._last.sample_rate

    def _resampled(self, chunk: Chunk, rate: int) -> Chunk:
        if chunk.sample_rate == rate:
            return chunk
        resampler = self._resampler or StreamResampler(chunk.sample_rate, rate)
        self._resampler = None if chunk.ends_piece else resampler
        pcm = resampler.resample(chunk.pcm)
        if chunk.ends_piece:
            pcm = np.concatenate([pcm, resampler.finish()])
        return replace(chunk, pcm=pcm, sample_rate=rate)

    def _count(self, chunk: Chunk) -> Chunk:
        self._last = chunk
        self._samples += len(chunk.pcm)
        return chunk
