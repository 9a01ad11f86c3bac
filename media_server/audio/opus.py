"""Mono Opus, one packet at a time."""

from ctypes import create_string_buffer
from functools import cache

import numpy as np

from media_server.audio import libopus
from media_server.call.leg import CALLER_RATE, PACKET_S
from sayline_core.audio.pcm import Pcm

# Opus's clock in RTP, whatever rate is coded.
OPUS_RATE = 48000
_BIT_RATE = 32000
_COMPLEXITY = 5
# Limits of the format (RFC 6716, section 3).
_MAX_FRAME_BYTES = 1275
_MAX_PACKET_S = 0.12
# By then the last sound has died away in the decoder.
_SETTLED_SILENT_PACKETS = 10


class OpusEncoder:
    def __init__(self, sample_rate: int) -> None:
        opus = self._opus = libopus.load()
        self._state = create_string_buffer(opus.opus_encoder_get_size(1))
        _checked(opus.opus_encoder_init(self._state, sample_rate, 1, libopus.APPLICATION_AUDIO))
        self._set(libopus.SET_BITRATE, _BIT_RATE)
        self._set(libopus.SET_COMPLEXITY, _COMPLEXITY)
        self._samples = round(sample_rate * PACKET_S)
        self._silence = bytes(2 * self._samples)
        self._silent_packets = 0
        self._output = create_string_buffer(_MAX_FRAME_BYTES)
        self._written = memoryview(self._output)
        self._payload = b""
        self._loss_percent: int | None = None
        self.expect_loss(0)

    def expect_loss(self, percent: int) -> None:
        """Above 0, each packet of speech also carries a coarse copy of the one before.

        Only SILK can do that, and CELT takes a third of the CPU. So the signal is called voice or
        music to choose between them, and libopus cross-fades from one to the other.
        """
        if percent != self._loss_percent:
            self._loss_percent = percent
            self._set(libopus.SET_SIGNAL, libopus.SIGNAL_VOICE if percent else libopus.SIGNAL_MUSIC)
            self._set(libopus.SET_INBAND_FEC, int(percent > 0))
            self._set(libopus.SET_PACKET_LOSS_PERC, percent)
            self._silent_packets = 0  # or the decoder would meet the change at the next first word

    def encode(self, pcm: Pcm) -> bytes:
        """Takes exactly 20 ms. Long silence repeats one packet, and so costs no encoding."""
        data = pcm.tobytes()
        if len(data) != len(self._silence):
            raise ValueError(f"a packet must be {self._samples} samples of 16 bits")
        self._silent_packets = self._silent_packets + 1 if data == self._silence else 0
        if self._silent_packets == _SETTLED_SILENT_PACKETS:
            # Or what is left in its filters, too faint to hear, would be repeated at the full rate.
            _checked(self._opus.opus_encoder_ctl(self._state, libopus.RESET_STATE))
        if self._silent_packets <= _SETTLED_SILENT_PACKETS:
            size = self._opus.opus_encode(
                self._state, data, self._samples, self._output, _MAX_FRAME_BYTES
            )
            self._payload = self._written[: _checked(size)].tobytes()
        return self._payload

    def _set(self, request: int, value: int) -> None:
        _checked(self._opus.opus_encoder_ctl(self._state, request, value))


class OpusDecoder:
    """Gives mono at `CALLER_RATE`, whatever was coded. Lengths are multiples of 2.5 ms."""

    def __init__(self) -> None:
        opus = self._opus = libopus.load()
        self._state = create_string_buffer(opus.opus_decoder_get_size(1))
        _checked(opus.opus_decoder_init(self._state, CALLER_RATE, 1))
        self._output = np.zeros(round(_MAX_PACKET_S * CALLER_RATE), np.int16)
        self._address = self._output.ctypes.data

    def samples_in(self, payload: bytes) -> int:
        """Reads only the header. Returns 0 if the payload is not Opus."""
        counts_frames = payload and payload[0] & 3 == 3  # RFC 6716, section 3.2.5
        return _samples_after(payload[: 2 if counts_frames else 1])

    def decode(self, payload: bytes) -> Pcm:
        """A packet that is not Opus gives nothing."""
        return self._run(payload, len(self._output) if payload else 0, fec=False)

    def conceal(self, samples: int, following: bytes = b"") -> Pcm:
        """Stand in for up to 120 ms that were lost, using any FEC in the packet that follows."""
        pcm = self._run(following, samples, fec=bool(following))
        return pcm if len(pcm) else self._run(b"", samples, fec=False)

    def _run(self, payload: bytes, samples: int, *, fec: bool) -> Pcm:
        room = min(samples, len(self._output))
        count = self._opus.opus_decode(self._state, payload, len(payload), self._address, room, fec)
        return self._output[: max(count, 0)].copy()


@cache
def _samples_after(header: bytes) -> int:
    return max(0, int(libopus.load().opus_packet_get_nb_samples(header, len(header), CALLER_RATE)))


def _checked(result: int) -> int:
    if result < 0:
        raise ValueError(f"libopus refused, with error {result}")
    return result
