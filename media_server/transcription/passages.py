"""Cuts a recording at its pauses, into passages that are quick to transcribe. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from media_server.call.leg import CALLER_RATE
from sayline_core.audio.pcm import Pcm, Samples

# This is well under a call's threshold, since a word that is left out here is lost.
_SPEECH_SCORE = 0.2
_MIN_PAUSE = CALLER_RATE // 8
# Whisper makes words up for a long silence, and a subtitle should not stand through one.
_MAX_PAUSE = 2 * CALLER_RATE
# About as much as a subtitle holds, and as Whisper takes in its shorter window.
_TARGET_PASSAGE = 6 * CALLER_RATE
_MAX_PASSAGE = 20 * CALLER_RATE
# The VAD is late for a word's start, and early for its end.
_MARGIN = CALLER_RATE // 2
_QUIET_STEP = CALLER_RATE // 10


@dataclass(frozen=True)
class Passage:
    """`start` and `end` bound the speech, in samples. `heard` adds margins for the transcriber."""

    start: int
    end: int
    heard: slice


def find_passages(pcm: Pcm, scores: Samples, window_samples: int) -> list[Passage]:
    """`scores` are the VAD's, one for each whole window of `pcm`."""
    edges = np.flatnonzero(np.diff(scores >= _SPEECH_SCORE, prepend=False, append=False))
    runs = edges.reshape(-1, 2) * window_samples
    if not len(runs):
        return []
    spans = [span for phrase in _phrases(runs) for span in _bounded(pcm, *phrase)]
    middles = [(end + start) // 2 for (_, end), (start, _) in pairwise(spans)]
    return [
        Passage(start, end, slice(max(low, start - _MARGIN), min(high, end + _MARGIN)))
        for (start, end), (low, high) in zip(spans, pairwise([0, *middles, len(pcm)]), strict=True)
    ]


def _phrases(runs: np.ndarray) -> Iterator[tuple[int, int]]:
    """The longest pause is cut first, since it is the likeliest to end a sentence."""
    waiting = [runs]
    while waiting:
        runs = waiting.pop()
        start, end = int(runs[0, 0]), int(runs[-1, 1])
        pauses = runs[1:, 0] - runs[:-1, 1]
        if pauses.max(initial=0) < (_MIN_PAUSE if end - start > _TARGET_PASSAGE else _MAX_PAUSE):
            yield start, end
        else:
            waiting += reversed(np.split(runs, [pauses.argmax() + 1]))


def _bounded(pcm: Pcm, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Speech with no pause to be found, as over music, is cut where it is quietest."""
    while end - start > _MAX_PASSAGE:
        steps = range(
            start + _TARGET_PASSAGE, min(start + _MAX_PASSAGE, end - _TARGET_PASSAGE), _QUIET_STEP
        )
        cut = min(steps, key=lambda at: pcm[at - _QUIET_STEP : at + _QUIET_STEP].std())
        yield start, cut
        start = cut
    yield start, end
