"""Mono audio, as integers and as floats."""

import numpy as np
from numpy.typing import NDArray

Pcm = NDArray[np.int16]
Samples = NDArray[np.float32]  # from -1 to 1


def to_pcm(samples: Samples) -> Pcm:
    # This runs for every packet, and `np.clip` takes longer than all the rest.
    pcm: Pcm = np.rint(np.minimum(np.maximum(samples, -1.0), 1.0) * 32767).astype(np.int16)
    return pcm


def quietest_point(pcm: Pcm, width: int) -> int:
    """The middle of the `width` samples in a row that have the least energy."""
    energy = np.cumsum(np.square(pcm, dtype=np.int64))
    return int(np.argmin(energy[width:] - energy[:-width])) + width // 2
