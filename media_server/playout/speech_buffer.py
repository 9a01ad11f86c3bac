"""One utterance's audio on its way to the line."""

from collections import deque
from typing import NamedTuple

import numpy as np

from sayline_core.audio.pcm import Pcm, Samples
from sayline_core.audio.resampling import StreamResampler
from tts_engine.interface import Chunk

_AUDIBLE_RMS = 10 ** (-45 / 20)
_WINDOW_S = 0.01
# Consonants start softly, so playing resumes this long before a sound.
_MARGIN_S = 0.03
# The engine trims lead-ins, so audio that is not audible by now is very quiet speech.
_LATEST_ONSET_S = 0.25
# How many reads can be taken back: 1.5 s of packets, which is longer than any word.
_KEPT_READS = 75
# A word's start is known only roughly, so the quietest moment this near to it is taken.
_WORD_SLACK_S = 0.04

# A chunk's first and last source sample, and its span of the text.
_Span = tuple[int, int, tuple[int, int]]


class ReadPosition(NamedTuple):
    """Where a buffer's reader once was."""

    played_samples: int
    heard_chars: int
    audible: bool
    reads: int


class _Read(NamedTuple):
    samples: Samples
    # As it was afterwards.
    heard_chars: int
    replayed_samples: int
    passed_spans: list[_Span]


class SpeechBuffer:
    """Resamples, and knows how far into the text its reader has come."""

    def __init__(self, sample_rate: int) -> None:
        self._rate = self._source_rate = sample_rate
        self._resampler: StreamResampler | None = None
        self._samples = np.zeros(0, np.float32)
        self._written_source_samples = 0
        # Where the first sound lies in what is played. None until there is any audio.
        self._onset: int | None = None
        # Of the chunks not yet played out.
        self._spans: deque[_Span] = deque()
        self._passed_chars = 0
        self._reads: deque[_Read] = deque(maxlen=_KEPT_READS)
        self._read_count = 0
        # How many of `_samples` have been read before, and so do not count as played again.
        self._replayed_samples = 0
        self.played_samples = 0
        # Whether running out would be a natural pause or the end, and no underrun.
        self.at_rest = False
        self.closed = False
        # How far a far end with a queue has played. On other lines, what is read is played.
        self.far_position: ReadPosition | None = None

    @property
    def position(self) -> ReadPosition:
        return ReadPosition(self.played_samples, self.heard_chars, self.audible, self._read_count)

    @property
    def heard(self) -> "ReadPosition | SpeechBuffer":
        """How far the caller has come, who may be behind the reader."""
        return self.far_position or self

    @property
    def unplayed_reads(self) -> int:
        return self._read_count - self.far_position.reads if self.far_position else 0

    @property
    def available(self) -> int:
        return len(self._samples)

    @property
    def audible(self) -> bool:
        """Whether the first sound has been read."""
        return self._onset is not None and self.played_samples > self._onset

    @property
    def exhausted(self) -> bool:
        return self.closed and not self.available and not self.unplayed_reads

    @property
    def source_position(self) -> int:
        """How many of the synthesizer's samples have been played."""
        if self.at_rest and not len(self._samples):
            return self._written_source_samples  # exactly, whatever resampling rounded off
        return self.played_samples * self._source_rate // self._rate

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
            self._resampler = StreamResampler(chunk.sample_rate, self._rate)
        self._append(chunk.pcm, at_rest=chunk.drained)

    def close(self) -> None:
        self._append(np.zeros(0, np.int16), at_rest=True)
        self.closed = True

    def read(self, count: int) -> Samples:
        count = min(count, self.available)
        samples, self._samples = self._samples[:count].copy(), self._samples[count:]
        replayed = min(count, self._replayed_samples)
        self._replayed_samples -= replayed
        self.played_samples += count - replayed
        passed = []
        while self._spans and self._spans[0][1] <= self.source_position:
            passed.append(self._spans.popleft())
            self._passed_chars = passed[-1][2][1]
        self._reads.append(_Read(samples, self.heard_chars, replayed, passed))
        self._read_count += 1
        return samples.copy()

    def return_to(self, position: ReadPosition) -> None:
        """Undo the reads since then, which must be recent, as if they had never been made."""
        undone = [self._reads.pop() for _ in range(self._read_count - position.reads)]
        for read in undone:
            self._replayed_samples += read.replayed_samples
            self._spans.extendleft(reversed(read.passed_spans))
        self._samples = np.concatenate([*(r.samples for r in reversed(undone)), self._samples])
        self.played_samples, self._read_count = position.played_samples, position.reads

    def rewind(self, chars: int) -> None:
        """Go back to where this much of the text had been heard, and on to the next sound."""
        if not self._reads:
            return
        past = np.concatenate([read.samples for read in self._reads])
        before = sum(len(read.samples) for read in self._reads if read.heard_chars < chars)
        self._reads.clear()
        start = 0
        if before:
            slack, window = round(_WORD_SLACK_S * self._rate), round(_WINDOW_S * self._rate)
            start = max(0, before - slack // 2)  # the word began somewhere in the next read
            if len(power := self._power(past[start : start + 2 * slack])):
                start += int(power.argmin()) * window
        start += max(0, self._silent_samples(past[start:]) - round(_MARGIN_S * self._rate))
        self._samples = np.concatenate([past[start:], self._samples])
        self._replayed_samples += len(past) - start

    def _append(self, pcm: Pcm, *, at_rest: bool) -> None:
        if self._resampler is not None:
            pcm = self._resampler.resample(pcm)
            if at_rest:
                pcm, self._resampler = np.concatenate([pcm, self._resampler.finish()]), None
        samples = np.divide(pcm, 32768, dtype=np.float32)
        if self._onset is None and len(samples):
            self._onset = self._silent_samples(samples[: round(_LATEST_ONSET_S * self._rate)])
        self._samples = np.concatenate([self._samples, samples])
        self.at_rest = at_rest

    def _silent_samples(self, samples: Samples) -> int:
        """How many come before the first sound."""
        power = self._power(samples)
        loud = np.flatnonzero(power > _AUDIBLE_RMS**2)
        return int(loud[0] if len(loud) else len(power)) * round(_WINDOW_S * self._rate)

    def _power(self, samples: Samples) -> Samples:
        window = round(_WINDOW_S * self._rate)
        windows = samples[: len(samples) // window * window].reshape(-1, window)
        power: Samples = np.square(windows).mean(axis=1)
        return power
