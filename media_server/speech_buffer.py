"""One utterance's audio on its way to the line."""

from collections import deque

import numpy as np
import soxr

from tts_engine.interface import Chunk, Samples

# Models begin with a stretch of near-silence, which a listener takes for delay. It is dropped, but
# for a little before the first sound, since consonants start softly.
_AUDIBLE_RMS = 10 ** (-45 / 20)
_WINDOW_S = 0.01
_KEPT_LEAD_IN_S = 0.03
# Past this it is taken to be very quiet speech, and played.
_LONGEST_LEAD_IN_S = 1.5


class SpeechBuffer:
    """Resamples, trims the lead-in, and knows how far into the text its reader has come."""

    def __init__(self, sample_rate: int) -> None:
        self._rate = self._source_rate = sample_rate
        self._resampler: soxr.ResampleStream | None = None
        self._samples = np.zeros(0, np.float32)
        self._written_source_samples = 0
        self._trimmed_samples = 0
        # Where the first sound lies in what is played. None until there has been one.
        self._onset: int | None = None
        # For each chunk not yet played out: its first and last source sample, and its span.
        self._spans: deque[tuple[int, int, tuple[int, int]]] = deque()
        self._passed_chars = 0
        self.played_samples = 0
        # Whether running out would be a natural pause or the end, and no underrun.
        self.at_rest = False
        self.closed = False

    @property
    def available(self) -> int:
        return 0 if self._onset is None else len(self._samples)

    @property
    def audible(self) -> bool:
        """Whether the first sound has been read."""
        return self._onset is not None and self.played_samples > self._onset

    @property
    def exhausted(self) -> bool:
        return self.closed and not self.available

    @property
    def source_position(self) -> int:
        """How many of the synthesizer's samples have been played or trimmed."""
        if self.at_rest and not len(self._samples):
            return self._written_source_samples  # exactly, whatever resampling rounded off
        return (self.played_samples + self._trimmed_samples) * self._source_rate // self._rate

    @property
    def heard_chars(self) -> int:
        if not self.audible:
            return 0
        if not self._spans:
            return self._passed_chars
        first, last, (start, end) = self._spans[0]
        return start + (end - start) * max(0, self.source_position - first) // max(1, last - first)

    def write(self, chunk: Chunk) -> None:
        first = self._written_source_samples
        self._written_source_samples += len(chunk.pcm)
        self._spans.append((first, self._written_source_samples, chunk.span))
        self._source_rate = chunk.sample_rate
        if chunk.sample_rate != self._rate and self._resampler is None:
            self._resampler = soxr.ResampleStream(chunk.sample_rate, self._rate, 1, "float32")
        self._append(np.divide(chunk.pcm, 32768, dtype=np.float32), at_rest=chunk.drained)

    def close(self) -> None:
        self._append(np.zeros(0, np.float32), at_rest=True)
        self.closed = True

    def read(self, count: int) -> Samples:
        count = min(count, self.available)
        samples, self._samples = self._samples[:count].copy(), self._samples[count:]
        self.played_samples += count
        while self._spans and self._spans[0][1] <= self.source_position:
            self._passed_chars = self._spans.popleft()[2][1]
        return samples

    def _append(self, samples: Samples, *, at_rest: bool) -> None:
        if self._resampler is not None:
            samples = self._resampler.resample_chunk(samples, last=at_rest)
            if at_rest:
                self._resampler = None  # it has given up the samples that it was holding back
        self._samples = np.concatenate([self._samples, samples])
        self.at_rest = at_rest
        if self._onset is None:
            self._trim_lead_in()

    def _trim_lead_in(self) -> None:
        window = round(_WINDOW_S * self._rate)
        windows = self._samples[: len(self._samples) // window * window].reshape(-1, window)
        loud = np.flatnonzero(np.square(windows).mean(axis=1) > _AUDIBLE_RMS**2)
        quiet = int(loud[0] if len(loud) else len(windows)) * window
        allowed = round(_LONGEST_LEAD_IN_S * self._rate) - self._trimmed_samples
        dropped = min(max(0, quiet - round(_KEPT_LEAD_IN_S * self._rate)), allowed)
        self._samples = self._samples[dropped:]
        self._trimmed_samples += dropped
        if dropped == allowed:
            self._onset = 0
        elif len(loud):
            self._onset = quiet - dropped
