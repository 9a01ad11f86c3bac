"""Changes the rate of a stream that somebody is waiting for."""

import av
import numpy as np

from sayline_core.audio.pcm import Pcm


class StreamResampler:
    """FFmpeg's short filter, which holds back 2 ms at 8 kHz.

    Those of soxr that stop aliasing work in blocks, and hold back 20 to 120 ms.
    """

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


def _joined(frames: list[av.AudioFrame]) -> Pcm:
    made = (bytes(frame.planes[0])[: 2 * frame.samples] for frame in frames)
    return np.frombuffer(bytearray().join(made), np.int16)
