"""Uncompressed and G.711 audio, between a transport's bytes and a call's samples."""

from typing import Literal

import numpy as np

from media_server.audio.g711 import ALAW, MULAW
from media_server.call.leg import CALLER_RATE
from sayline_core.audio.pcm import Pcm
from sayline_core.audio.resampling import StreamResampler

Encoding = Literal["pcm", "mulaw", "alaw"]

_LAWS = {"pcm": None, "mulaw": MULAW, "alaw": ALAW}


class PcmCodec:
    """Mono, with `pcm` as 16 bits, little-endian. It has state, so each call needs its own."""

    def __init__(self, encoding: Encoding, rate: int) -> None:
        self.encoding, self.rate = encoding, rate
        self._law = _LAWS[encoding]
        self.sample_bytes = 1 if self._law else 2
        self._odd_byte = b""
        self._resampler = StreamResampler(rate, CALLER_RATE)

    def decode(self, data: bytes) -> Pcm:
        """The next of the caller's bytes, split anywhere. Gives `CALLER_RATE`, perhaps nothing."""
        pcm = self._law.decode(data) if self._law else self._whole_samples(data)
        return self._resampler.resample(pcm)

    def encode(self, pcm: Pcm) -> bytes:
        """`pcm` is at `rate` already."""
        return self._law.encode(pcm) if self._law else pcm.astype("<i2", copy=False).tobytes()

    def _whole_samples(self, data: bytes) -> Pcm:
        data = self._odd_byte + data
        count = len(data) // 2
        self._odd_byte = data[2 * count :]
        return np.frombuffer(data, "<i2", count).astype(np.int16)
