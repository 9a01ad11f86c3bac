"""Finds when each token was said, from where the decoder attended as it wrote it."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sayline_core.audio.pcm import Samples

_MEDIAN_WIDTH = 7


def token_starts(heads: Sequence[Samples]) -> list[int]:
    """Each head is [tokens, positions]. Gives each token's first position on the best path."""
    contrast = sum(map(_contrast, heads)) / len(heads)
    padded = np.pad(contrast, ((0, 0), (_MEDIAN_WIDTH // 2,) * 2), "edge")
    scores = np.median(sliding_window_view(padded, _MEDIAN_WIDTH, axis=1), axis=2)
    # A token's score for the positions from a to b is its sum up to b, less that up to a.
    sums = np.pad(scores, ((0, 0), (1, 0))).cumsum(axis=1)
    best, gains = sums[0], []
    for row in sums[1:]:
        gains.append(best - row)
        best = row + np.maximum.accumulate(gains[-1])
    starts = [sums.shape[1] - 1]
    for gain in reversed(gains):
        starts.append(int(gain[: starts[-1] + 1].argmax()))
    return [0, *starts[:0:-1]]


def _contrast(head: Samples) -> Samples:
    """A position counts for the tokens that attend to it more than the others do."""
    shares = head / head.sum(axis=1, keepdims=True)
    return np.asarray((shares - shares.mean(axis=0)) / (shares.std(axis=0) + 1e-9))
