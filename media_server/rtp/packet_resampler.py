"""Changes the rate of packets, for the codecs that have only one."""

from math import gcd

import numpy as np

from sayline_core.audio.pcm import Pcm

# Half of the filter, in samples of the lower rate. That is its delay too: 3 ms at 8 kHz.
_REACH = 24
# With these, the telephone's band is flat up to 3.4 kHz, and what would fold into it is 70 dB down.
_CUTOFF, _KAISER_BETA = 0.94, 7.0


class PacketResampler:
    """Gives as much time as it takes, at once, which the streams of soxr and FFmpeg do not.

    So a piece must be a whole number of samples at both rates.
    """

    def __init__(self, from_rate: int, to_rate: int) -> None:
        common = gcd(from_rate, to_rate)
        self._up, self._down = to_rate // common, from_rate // common
        stride = max(self._up, self._down)
        times = np.arange(-_REACH * stride, _REACH * stride + 1) / stride
        taps = np.sinc(_CUTOFF * times) * np.kaiser(len(times), _KAISER_BETA)
        self._taps = (taps * self._up / taps.sum()).astype(np.float32)
        self._past = np.zeros(len(taps) - 1, np.float32)

    def resample(self, pcm: Pcm) -> Pcm:
        if self._up == self._down or not len(pcm):
            return pcm
        kept = len(self._past)
        spread = np.zeros(kept + len(pcm) * self._up, np.float32)
        spread[:kept], spread[kept :: self._up] = self._past, pcm
        self._past = spread[-kept:]
        smooth = np.correlate(spread, self._taps)[:: self._down]
        resampled: Pcm = smooth.round().clip(-32768, 32767).astype(np.int16)
        return resampled
