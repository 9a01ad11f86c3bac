"""Mono Opus, one packet at a time."""

import av
import numpy as np

from media_server.leg import CALLER_RATE
from tts_engine.interface import Pcm

# Opus's clock in RTP, and the only rate that FFmpeg decodes it to.
OPUS_RATE = 48000
_BIT_RATE = 32000
# By then the encoder has settled, and would go on giving much the same packet.
_SETTLED_SILENT_PACKETS = 10


class OpusEncoder:
    def __init__(self, sample_rate: int) -> None:
        codec = av.CodecContext.create("libopus", "w")
        assert isinstance(codec, av.AudioCodecContext)
        codec.sample_rate, codec.layout, codec.format = sample_rate, "mono", "s16"
        codec.bit_rate = _BIT_RATE
        # At this bit rate "audio" codes with CELT, for a third of the CPU that "voip" takes.
        codec.options = {"application": "audio", "compression_level": "5"}
        self._rate = sample_rate
        self._encode = codec.encode
        self._silent_packets = 0
        self._payload = b""

    def encode(self, pcm: Pcm) -> bytes:
        """Takes exactly 20 ms. An idle line repeats one packet, and so costs no encoding."""
        self._silent_packets = 0 if pcm.any() else self._silent_packets + 1
        if self._silent_packets <= _SETTLED_SILENT_PACKETS:
            frame = av.AudioFrame.from_ndarray(pcm[None], "s16", "mono")
            frame.sample_rate = self._rate
            (packet,) = self._encode(frame)
            self._payload = bytes(packet)
        return self._payload


class OpusDecoder:
    """Gives `CALLER_RATE`, with a filter of its own: general resamplers hold back 20 ms or more."""

    _STEP = OPUS_RATE // CALLER_RATE
    _LOW_PASS = np.sinc(np.arange(-24, 25) * 0.3) * np.hamming(49) * 0.3

    def __init__(self) -> None:
        codec = av.CodecContext.create("libopus", "r")
        assert isinstance(codec, av.AudioCodecContext)
        codec.sample_rate, codec.layout, codec.format = OPUS_RATE, "mono", "s16"
        self._decode = codec.decode
        self._recent = np.zeros(len(self._LOW_PASS) - 1)

    def decode(self, payload: bytes) -> Pcm:
        """A packet that is not Opus gives nothing."""
        try:
            frames = self._decode(av.Packet(payload)) if payload else []
        except av.FFmpegError:
            frames = []
        if not frames:
            return np.zeros(0, np.int16)
        wide = np.concatenate([self._recent, *(frame.to_ndarray()[0] for frame in frames)])
        self._recent = wide[-len(self._recent) :]
        narrow = np.convolve(wide, self._LOW_PASS, "valid")[:: self._STEP]
        pcm: Pcm = narrow.clip(-32768, 32767).astype(np.int16)
        return pcm
