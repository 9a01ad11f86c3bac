"""Resamples a whole recording, for `doctor` and the benchmarks."""

import numpy as np

from sayline_core.audio.pcm import Pcm
from sayline_core.audio.resampling import StreamResampler


def resample(pcm: Pcm, from_rate: int, to_rate: int) -> Pcm:
    resampler = StreamResampler(from_rate, to_rate)
    return np.concatenate([resampler.resample(pcm), resampler.finish()])
