"""The statistics in our RTCP reports, and the use that we make of the peer's. No I/O, no clock."""

from typing import NamedTuple

from aiortc.rtp import RtcpReceiverInfo, clamp_packets_lost

from media_server.rtp.packet import Packet, wrapped

# Browsers report on audio about every 5 s, and light loss leaves some reports clean.
FEC_HOLD_S = 15.0
# If Opus expects less loss than this, it protects too few packets. If it expects more, FEC takes
# too many bits from the speech itself.
_MIN_LOSS_PERCENT = 10
_MAX_LOSS_PERCENT = 25


class PacketCounts(NamedTuple):
    """The peer's RTP packets so far. One that is out of order counts as lost until it comes."""

    received: int = 0
    lost: int = 0

    def figures(self) -> dict[str, int]:
        return {"packets_received": self.received, "packets_lost": self.lost}

    def plus(self, *others: "PacketCounts") -> "PacketCounts":
        return PacketCounts(*map(sum, zip(self, *others, strict=True)))


class Reception:
    """The counts for one sender (RFC 3550, A.3 and A.8). Browsers add FEC once told of loss."""

    def __init__(self, first: Packet, clock_rate: int) -> None:
        self._clock_rate = clock_rate
        self._ssrc = first.ssrc
        # Sequence numbers that do not wrap.
        self._first_number = self._highest_number = first.sequence_number
        self._received = self._received_before = self._expected_before = 0
        self._transit_ticks: int | None = None
        self._jitter_ticks = 0.0
        # The middle 32 bits of the time in the sender's last report, and when that came.
        self._sender_report: tuple[int, float] | None = None

    @property
    def packets(self) -> PacketCounts:
        expected = self._highest_number - self._first_number + 1
        return PacketCounts(self._received, max(0, expected - self._received))

    def count(self, packet: Packet, now: float) -> None:
        self._received += 1
        self._highest_number += max(0, wrapped(packet.sequence_number - self._highest_number, 16))
        if not packet.payload:
            return  # only audio is sent at the time that it is stamped with
        transit = int(now * self._clock_rate) - packet.timestamp
        if self._transit_ticks is not None:
            change = abs(wrapped(transit - self._transit_ticks, 32))
            self._jitter_ticks += (change - self._jitter_ticks) / 16
        self._transit_ticks = transit

    def note_sender_report(self, ntp_time: int, now: float) -> None:
        self._sender_report = (ntp_time >> 16) % 2**32, now

    def report(self, now: float) -> RtcpReceiverInfo | None:
        """Covers the time since the last report. Returns None if no packet came in that time."""
        expected = self._highest_number - self._first_number + 1
        due, came = expected - self._expected_before, self._received - self._received_before
        if not came:
            return None
        self._expected_before, self._received_before = expected, self._received
        sent_at, heard_at = self._sender_report or (0, now)
        return RtcpReceiverInfo(
            ssrc=self._ssrc,
            fraction_lost=(due - came) * 256 // due if due > came else 0,
            packets_lost=clamp_packets_lost(expected - self._received),
            highest_sequence=self._highest_number % 2**32,
            jitter=int(self._jitter_ticks),
            lsr=sent_at,
            dlsr=int((now - heard_at) * 65536) % 2**32,
        )


class LossForecast:
    """How much loss the encoder should prepare for: none, unless the peer has lately had some."""

    def __init__(self) -> None:
        self._percent = 0
        self._until = 0.0

    def note(self, report: RtcpReceiverInfo, now: float) -> None:
        if report.fraction_lost:
            percent = report.fraction_lost * 100 // 256
            self._percent = min(max(percent, _MIN_LOSS_PERCENT), _MAX_LOSS_PERCENT)
            self._until = now + FEC_HOLD_S

    def percent(self, now: float) -> int:
        return self._percent if now < self._until else 0
