"""G.711, the telephone's two ways to put a sample in a byte. Both directions are table lookups."""

import numpy as np
from numpy.typing import NDArray

from sayline_core.audio.pcm import Pcm


class Law:
    def __init__(self, levels: NDArray[np.int64], codes: NDArray[np.int64]) -> None:
        self._levels, self._codes = levels.astype(np.int16), codes.astype(np.uint8)

    def decode(self, data: bytes) -> Pcm:
        return self._levels.take(np.frombuffer(data, np.uint8))

    def encode(self, pcm: Pcm) -> bytes:
        return self._codes.take(pcm.view(np.uint16)).tobytes()


# A code is a sign, then 3 bits of segment and 4 of step. Each segment's steps are twice the last's.
_CODES = np.arange(256)
# Every sample, in the order of its bits.
_SAMPLES = np.arange(1 << 16, dtype=np.uint16).view(np.int16).astype(np.int64)
_MULAW_BIAS = 0x84


def _mulaw() -> Law:
    bits = _CODES ^ 0xFF
    level = (((bits & 15) << 3) + _MULAW_BIAS << (bits >> 4 & 7)) - _MULAW_BIAS
    size = np.minimum(np.abs(_SAMPLES) + _MULAW_BIAS, 0x7FFF)
    segment = np.frexp(size)[1] - 8
    codes = (_SAMPLES < 0) << 7 | segment << 4 | size >> segment + 3 & 15
    return Law(np.where(bits & 0x80, -level, level), codes ^ 0xFF)


def _alaw() -> Law:
    bits = _CODES ^ 0x55
    segment, step = bits >> 4 & 7, ((bits & 15) << 4) + 8
    level = np.where(segment, step + 0x100 << np.maximum(segment - 1, 0), step)
    size = np.where(_SAMPLES < 0, ~_SAMPLES, _SAMPLES)
    segment = np.maximum(np.frexp(size)[1] - 8, 0)
    codes = (_SAMPLES >= 0) << 7 | segment << 4 | size >> np.maximum(segment, 1) + 3 & 15
    return Law(np.where(bits & 0x80, level, -level), codes ^ 0x55)


MULAW = _mulaw()
ALAW = _alaw()
