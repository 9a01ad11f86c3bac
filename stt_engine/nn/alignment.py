"""Finds when each token was said, from where the decoder attended as it wrote it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sayline_core.audio.pcm import Samples

_MEDIAN_WIDTH = 7


def token_starts(attention: Samples) -> list[int]:
    """Takes [heads, tokens, positions], and gives each token's first position on the best path."""
    shares = attention / attention.sum(axis=2, keepdims=True)
    # A position counts for the tokens that attend to it more than the others do.
    contrast = (shares - shares.mean(axis=1, keepdims=True)) / (
        shares.std(axis=1, keepdims=True) + 1e-9
    )
    padded = np.pad(contrast.mean(axis=0), ((0, 0), (_MEDIAN_WIDTH // 2,) * 2), "edge")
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
