"""One utterance's audio on its way to the line."""

from collections import deque
from typing import NamedTuple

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
# How many reads can be taken back: 1.5 s of packets, which is longer than any word.
_KEPT_READS = 75
# A word's start is known only roughly, so the quietest moment this near to it is taken.
_WORD_SLACK_S = 0.04

# A chunk's first and last source sample, and its span of the text.
_Span = tuple[int, int, tuple[int, int]]


class Place(NamedTuple):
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
    """Resamples, trims the lead-in, and knows how far into the text its reader has come."""

    def __init__(self, sample_rate: int) -> None:
        self._rate = self._source_rate = sample_rate
        self._resampler: soxr.ResampleStream | None = None
        self._samples = np.zeros(0, np.float32)
        self._written_source_samples = 0
        self._trimmed_samples = 0
        # Where the first sound lies in what is played. None until there has been one.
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
        self.far_place: Place | None = None

    @property
    def place(self) -> Place:
        return Place(self.played_samples, self.heard_chars, self.audible, self._read_count)

    @property
    def heard(self) -> "Place | SpeechBuffer":
        """How far the caller has come, who may be behind the reader."""
        return self.far_place or self

    @property
    def unplayed_reads(self) -> int:
        return self._read_count - self.far_place.reads if self.far_place else 0

    @property
    def available(self) -> int:
        return 0 if self._onset is None else len(self._samples)

    @property
    def audible(self) -> bool:
        """Whether the first sound has been read."""
        return self._onset is not None and self.played_samples > self._onset

    @property
    def exhausted(self) -> bool:
        return self.closed and not self.available and not self.unplayed_reads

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

    def return_to(self, place: Place) -> None:
        """Undo the reads since then, which must be recent, as if they had never been made."""
        undone = [self._reads.pop() for _ in range(self._read_count - place.reads)]
        for read in undone:
            self._replayed_samples += read.replayed_samples
            self._spans.extendleft(reversed(read.passed_spans))
        self._samples = np.concatenate([*(r.samples for r in reversed(undone)), self._samples])
        self.played_samples, self._read_count = place.played_samples, place.reads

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
        start += self._silent_start(past[start:])[0]
        self._samples = np.concatenate([past[start:], self._samples])
        self._replayed_samples += len(past) - start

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
        spare, onset = self._silent_start(self._samples)
        allowed = round(_LONGEST_LEAD_IN_S * self._rate) - self._trimmed_samples
        dropped = min(spare, allowed)
        self._samples = self._samples[dropped:]
        self._trimmed_samples += dropped
        if dropped == allowed:
            self._onset = 0
        elif onset is not None:
            self._onset = onset - dropped

    def _silent_start(self, samples: Samples) -> tuple[int, int | None]:
        """How many samples can be dropped, and where the first sound is if there is one."""
        power = self._power(samples)
        loud = np.flatnonzero(power > _AUDIBLE_RMS**2)
        quiet = int(loud[0] if len(loud) else len(power)) * round(_WINDOW_S * self._rate)
        return max(0, quiet - round(_KEPT_LEAD_IN_S * self._rate)), quiet if len(loud) else None

    def _power(self, samples: Samples) -> Samples:
        window = round(_WINDOW_S * self._rate)
        windows = samples[: len(samples) // window * window].reshape(-1, window)
        power: Samples = np.square(windows).mean(axis=1)
        return power
