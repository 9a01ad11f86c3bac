"""Cuts a recording at its pauses, into passages that are quick to transcribe. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from media_server.call.leg import CALLER_RATE
from sayline_core.audio.pcm import Pcm, Samples

# Well under what a call goes by: a word that is left out here is lost without a trace.
_SPEECH_SCORE = 0.2
_MIN_PAUSE = CALLER_RATE // 8
# Whisper makes words up for a long silence, and a subtitle should not stand through one.
_MAX_PAUSE = 2 * CALLER_RATE
# About as much as a subtitle holds, and as Whisper takes in its shorter window.
_WANTED = 6 * CALLER_RATE
_LONGEST = 20 * CALLER_RATE
# The detector is late for a word's start, and early for its end.
_MARGIN = CALLER_RATE // 2
_QUIET_STEP = CALLER_RATE // 10


@dataclass(frozen=True)
class Passage:
    """In samples: where its speech is, and that with the margins that are to be heard too."""

    start: int
    end: int
    heard: slice


def find_passages(pcm: Pcm, scores: Samples, window_samples: int) -> list[Passage]:
    """`scores` are a detector's, one for each whole window of `pcm`."""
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
        if pauses.max(initial=0) < (_MIN_PAUSE if end - start > _WANTED else _MAX_PAUSE):
            yield start, end
        else:
            waiting += reversed(np.split(runs, [pauses.argmax() + 1]))


def _bounded(pcm: Pcm, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Speech with no pause to be found, as over music, is cut where it is quietest."""
    while end - start > _LONGEST:
        steps = range(start + _WANTED, min(start + _LONGEST, end - _WANTED), _QUIET_STEP)
        cut = min(steps, key=lambda at: pcm[at - _QUIET_STEP : at + _QUIET_STEP].std())
        yield start, cut
        start = cut
    yield start, end
