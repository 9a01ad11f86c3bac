"""Turns packets, as a network delivers them, into unbroken audio. No I/O, no clock."""

from collections.abc import Callable

import numpy as np

from media_server.call.leg import CALLER_RATE, PACKET_S
from media_server.rtp.codecs import OPUS, Codec
from media_server.rtp.packet import Packet, wrapped
from sayline_core.audio.pcm import Pcm
from sayline_core.token_bucket import TokenBucket

# How long a packet waits for one that it overtook. A loss can delay a barge-in by as much.
REORDER_S = 0.025
# Most paths that lose packets never reorder them. So the buffer stops waiting for missing packets
# after a few waits in vain. Each packet that does come out of order allows many more waits.
_INITIAL_WAITS, _WAITS_AFTER_REORDERING = 5, 100
_MAX_HELD = 16
# A packet further behind than this is not late: the sender has restarted its sequence numbers.
_MAX_PACKETS_LATE = 100

_PACKET_SAMPLES = round(PACKET_S * CALLER_RATE)
# Opus conceals in steps of 2.5 ms. A shorter gap is only a sender's uneven clock.
_STEP_SAMPLES = CALLER_RATE // 400
# Concealment prolongs the last sound, so more of it could make a word out of a click.
_MAX_CONCEALED_SAMPLES = 4 * _PACKET_SAMPLES
# Twice the longest gap that DTX leaves. Filling an outage would only hold up what follows it.
_MAX_GAP_SAMPLES = CALLER_RATE
# Audio is taken at up to this many times real time, after a burst of this length.
_MAX_PACE = 1.5
_MAX_BURST_S = 3.0


class JitterBuffer:
    """Gives a sample for each that the sender's clock counted, whether it arrived or not.

    A packet that comes in its turn is decoded at once. Audio that stands in for a gap is given
    just before the packet that ends the gap, with a packet that has no payload.
    """

    def __init__(self, on_audio: Callable[[Pcm, Packet], None], codec: Codec = OPUS) -> None:
        self._on_audio = on_audio
        self.codec = codec
        self._decoder = codec.new_decoder()
        self._bucket = TokenBucket(_MAX_PACE * CALLER_RATE, _MAX_BURST_S * CALLER_RATE)
        self._ssrc: int | None = None
        self._next_number = 0
        # Where the last packet began, and where the audio given so far ends, in RTP time.
        self._last_timestamp: int | None = None
        self._end_timestamp = 0
        # Whether a packet has gone missing since then. If none has, a gap is the sender's silence.
        self._has_lost = False
        # By sequence number, each packet that is ahead of its turn, and when it stops waiting.
        self._held: dict[int, tuple[Packet, float]] = {}
        self._waits_left = _INITIAL_WAITS
        # The last packet from a stream that has not yet taken over.
        self._on_probation: Packet | None = None

    @property
    def deadline(self) -> float | None:
        """When to call `expire`, if a packet is waiting."""
        return min(until for _, until in self._held.values()) if self._held else None

    def push(self, packet: Packet, now: float) -> None:
        ahead = wrapped(packet.sequence_number - self._next_number, 16)
        if packet.ssrc != self._ssrc or ahead < -_MAX_PACKETS_LATE:
            if packet.payload:  # some gateways send digits as a source of their own
                self._take_from_new_stream(packet, now)
            return
        self._on_probation = None
        if ahead < 0 or (ahead == 0 and self._held):
            self._waits_left = _WAITS_AFTER_REORDERING
        if ahead == 0:
            self._advance(packet, now)
        elif ahead > 0:
            self._held.setdefault(packet.sequence_number, (packet, now + REORDER_S))
            if len(self._held) > _MAX_HELD or not self._waits_left:
                self._skip_gap(now)

    def expire(self, now: float) -> None:
        while (deadline := self.deadline) is not None and deadline <= now:
            self._skip_gap(now)

    def change_codec(self, codec: Codec, now: float) -> None:
        """Decodes the packets that are waiting with the old codec, and starts a new decoder."""
        while self._held:
            self._skip_gap(now)
        self.codec, self._decoder = codec, codec.new_decoder()

    def _take_from_new_stream(self, packet: Packet, now: float) -> None:
        """A new stream takes over once two of its packets come in a row (RFC 3550, A.1)."""
        first, self._on_probation = self._on_probation, packet
        if self._ssrc is None:
            self._restart(packet, now)
        elif (
            first
            and first.ssrc == packet.ssrc
            and wrapped(packet.sequence_number - first.sequence_number, 16) == 1
        ):
            self._restart(first, now)
            self._advance(packet, now)

    def _restart(self, packet: Packet, now: float) -> None:
        self.change_codec(self.codec, now)
        self._ssrc, self._last_timestamp, self._on_probation = packet.ssrc, None, None
        self._advance(packet, now)

    def _skip_gap(self, now: float) -> None:
        number = min(self._held, key=lambda each: (each - self._next_number) % 2**16)
        self._has_lost, self._waits_left = True, max(0, self._waits_left - 1)
        self._advance(self._held.pop(number)[0], now)

    def _advance(self, packet: Packet, now: float) -> None:
        """Decodes this packet, and those that were waiting only for it."""
        while True:
            self._next_number = (packet.sequence_number + 1) % 2**16
            self._decode(packet, now)
            if self._next_number not in self._held:
                return
            packet, _ = self._held.pop(self._next_number)

    def _decode(self, packet: Packet, now: float) -> None:
        """A packet that is not audio gives nothing, and so leaves a gap as a lost one does."""
        samples = self._decoder.samples_in(packet.payload)
        if not samples:
            self._has_lost = True
            return
        # aiortc gives one timestamp to all the packets that it cuts from a long frame.
        start = (
            self._end_timestamp if packet.timestamp == self._last_timestamp else packet.timestamp
        )
        gap = wrapped(start - self._end_timestamp, 32) * CALLER_RATE // self.codec.clock_rate
        if self._last_timestamp is None or not _STEP_SAMPLES <= gap <= _MAX_GAP_SAMPLES:
            gap = 0
        self._last_timestamp = packet.timestamp
        if not self._bucket.spend(gap + samples, now):
            self._end_timestamp = start + self._ticks(samples)
            return
        if gap:
            self._fill(gap, packet, samples)
        pcm = self._decoder.decode(packet.payload)
        self._end_timestamp = start + self._ticks(len(pcm))
        self._has_lost = not len(pcm)
        if len(pcm):
            self._on_audio(pcm, packet)

    def _fill(self, gap: int, following: Packet, following_samples: int) -> None:
        """Concealment that fades into silence, then whatever FEC has of the end of the gap."""
        pcm = np.zeros(gap, np.int16)
        recovered = following_samples if self._has_lost and gap >= following_samples else 0
        concealed = min(gap - recovered, _MAX_CONCEALED_SAMPLES) // _STEP_SAMPLES * _STEP_SAMPLES
        if concealed:
            pcm[:concealed] = self._decoder.conceal(concealed)
        if recovered:
            pcm[-recovered:] = self._decoder.conceal(recovered, following.payload)
        if concealed and gap - recovered > concealed + _STEP_SAMPLES:
            pcm[:concealed] = pcm[:concealed] * np.linspace(1, 0, concealed)
        for start in range(0, gap, _PACKET_SAMPLES):
            timestamp = (self._end_timestamp + self._ticks(start)) % 2**32
            stand_in = Packet(timestamp=timestamp, ssrc=following.ssrc)
            self._on_audio(pcm[start : start + _PACKET_SAMPLES], stand_in)

    def _ticks(self, samples: int) -> int:
        return samples * self.codec.clock_rate // CALLER_RATE
