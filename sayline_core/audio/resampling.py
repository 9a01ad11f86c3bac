"""Changes the sample rate of streams, of packets and of whole files."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from math import gcd

import av
import numpy as np

from sayline_core.audio.pcm import Pcm

# Half of the packet filter, in samples of the lower rate. That is its delay too: 3 ms at 8 kHz.
_HALF_FILTER_SAMPLES = 24
# With these, the telephone's band is flat up to 3.4 kHz, and aliasing into it is 70 dB down.
_CUTOFF, _KAISER_BETA = 0.94, 7.0


class StreamResampler:
    """Takes chunks of any length. It uses FFmpeg's short filter, which holds back 2 ms at 8 kHz."""

    def __init__(self, from_rate: int, to_rate: int) -> None:
        self._from_rate = from_rate
        # Left to itself, FFmpeg would start a thread for each core, for each stream.
        self._resampler = av.AudioResampler("s16", "mono", to_rate, threads=1)

    def resample(self, pcm: Pcm) -> Pcm:
        if not len(pcm):
            return pcm
        frame = av.AudioFrame(format="s16", layout="mono", samples=len(pcm))
        frame.planes[0].update(pcm.tobytes())
        frame.sample_rate = self._from_rate
        return _joined(self._resampler.resample(frame))

    def finish(self) -> Pcm:
        """The samples that were held back. Nothing can be resampled after this."""
        return _joined(self._resampler.resample(None))


class PacketResampler:
    """Returns exactly as much time as it is given, at once, which `StreamResampler` does not.

    Each packet must therefore be a whole number of samples at both rates.
    """

    def __init__(self, from_rate: int, to_rate: int) -> None:
        common = gcd(from_rate, to_rate)
        self._up, self._down = to_rate // common, from_rate // common
        stride = max(self._up, self._down)
        times = (
            np.arange(-_HALF_FILTER_SAMPLES * stride, _HALF_FILTER_SAMPLES * stride + 1) / stride
        )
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


def resample_file(
    frames: Iterable[av.AudioFrame], rate: int, format: str, layout: str | None = None
) -> Iterator[av.AudioFrame]:
    """Converts a file's decoded frames. With no `layout`, each keeps its channels."""
    # Files that were joined may change their format on the way, which one resampler cannot follow.
    for _, run in groupby(frames, lambda f: (f.format.name, f.layout.name, f.sample_rate)):
        resampler = av.AudioResampler(format, layout, rate, threads=1)
        for frame in chain(run, [None]):
            yield from resampler.resample(frame)


def _joined(frames: list[av.AudioFrame]) -> Pcm:
    made = (bytes(frame.planes[0])[: 2 * frame.samples] for frame in frames)
    return np.frombuffer(bytearray().join(made), np.int16)
