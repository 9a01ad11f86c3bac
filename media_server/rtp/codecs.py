"""The codecs that RTP may carry: Opus, and the telephone's G.722, PCMU and PCMA."""

from collections.abc import Callable
from dataclasses import dataclass

import av

from media_server.audio.g711 import ALAW, MULAW, Law
from media_server.audio.opus import OPUS_RATE, OpusDecoder, OpusEncoder
from media_server.call.leg import CALLER_RATE
from media_server.rtp.concealment import Concealer
from sayline_core.audio.pcm import Pcm
from sayline_core.audio.resampling import PacketResampler, from_frames, to_frame

# Each of the telephone's codecs makes this many bytes a second, and RTP counts those. That goes
# for G.722 too, though it has twice as many samples (RFC 3551, section 4.5.2).
_PHONE_CLOCK_RATE = 8000
_G711_RATE, _G722_RATE = 8000, 16000


class _G722:
    """FFmpeg's G.722 codec. It has state, so each direction needs its own."""

    def __init__(self) -> None:
        self._encoder, self._decoder = (av.CodecContext.create("g722", mode) for mode in ("w", "r"))
        for context in (self._encoder, self._decoder):
            context.format, context.layout, context.sample_rate = "s16", "mono", _G722_RATE

    def encode(self, pcm: Pcm) -> bytes:
        return b"".join(map(bytes, self._encoder.encode(to_frame(pcm, _G722_RATE))))

    def decode(self, data: bytes) -> Pcm:
        return from_frames(self._decoder.decode(av.Packet(data)))


class _PhoneEncoder:
    """A call's rate is set before its codec is known, so the audio is resampled here."""

    def __init__(self, coding: Law | _G722, coded_rate: int, given_rate: int) -> None:
        self._coding = coding
        self._resampler = PacketResampler(given_rate, coded_rate)

    def encode(self, pcm: Pcm) -> bytes:
        return self._coding.encode(self._resampler.resample(pcm))

    def expect_loss(self, percent: int) -> None:
        """These codecs have no FEC."""


class _PhoneDecoder:
    def __init__(self, coding: Law | _G722, coded_rate: int) -> None:
        self._coding = coding
        self._resampler = PacketResampler(coded_rate, CALLER_RATE)
        self._concealer = Concealer()

    def samples_in(self, payload: bytes) -> int:
        return len(payload) * CALLER_RATE // _PHONE_CLOCK_RATE

    def decode(self, payload: bytes) -> Pcm:
        return self._concealer.follow(self._resampler.resample(self._coding.decode(payload)))

    def conceal(self, samples: int, following: bytes = b"") -> Pcm:
        return self._concealer.make(samples)


@dataclass(frozen=True)
class Codec:
    clock_rate: int
    # Takes the rate of the audio that it will be given, `PACKET_S` at a time.
    new_encoder: Callable[[int], OpusEncoder | _PhoneEncoder]
    # A decoder counts and gives samples at `CALLER_RATE`.
    new_decoder: Callable[[], OpusDecoder | _PhoneDecoder]


def _phone_codec(new_coding: Callable[[], Law | _G722], coded_rate: int) -> Codec:
    return Codec(
        _PHONE_CLOCK_RATE,
        lambda given_rate: _PhoneEncoder(new_coding(), coded_rate, given_rate),
        lambda: _PhoneDecoder(new_coding(), coded_rate),
    )


OPUS = Codec(OPUS_RATE, OpusEncoder, OpusDecoder)
# By their names in SDP, in lower case.
CODECS = {
    "opus": OPUS,
    "g722": _phone_codec(_G722, _G722_RATE),
    "pcmu": _phone_codec(lambda: MULAW, _G711_RATE),
    "pcma": _phone_codec(lambda: ALAW, _G711_RATE),
}
