"""A call's RTP session (RFC 3550): one stream of audio each way, and the reports on both."""

import asyncio
import random
import secrets
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import pylibsrtp
from aiortc import rtp
from aiortc.clock import current_ntp_time
from aiortc.rtcrtpparameters import RTCRtpSendParameters

from media_server.call.leg import PACKET_S
from media_server.rtp.codecs import CODECS
from media_server.rtp.dtmf import DtmfDecoder
from media_server.rtp.jitter_buffer import JitterBuffer
from media_server.rtp.packet import MARKER, Packet, parse_packet
from media_server.rtp.rtcp import LossForecast, PacketCounts, Reception
from media_server.rtp.track import Track
from sayline_core.audio.pcm import Pcm

_HEADER = struct.Struct("!BBHL")
# libsrtp keeps state for each source that it has met, so later ones are not let in.
_MAX_SOURCES = 30
_REPORT_INTERVAL_S = 1.0


@dataclass(frozen=True)
class Link:
    """What ICE, DTLS and SDP have settled."""

    send: Callable[[bytes], None]
    outgoing: pylibsrtp.Session
    incoming: pylibsrtp.Session
    # Its codecs are the one for audio, and then perhaps telephone events.
    parameters: RTCRtpSendParameters
    ssrc: int
    sends: bool
    receives: bool


class RtpSession:
    """Runs from when it is made until `close`. It needs no task, only the loop's callbacks."""

    def __init__(
        self,
        link: Link,
        track: Track,
        on_audio: Callable[[Pcm, Packet], None],
        on_digit: Callable[[str], None],
    ) -> None:
        self._link = link
        self._track = track
        self._loop = asyncio.get_running_loop()
        self._on_digit = on_digit
        audio, *events = link.parameters.codecs
        codec = CODECS[audio.name.lower()]
        self._payload_type = cast(int, audio.payloadType)
        self._event_types = {each.payloadType for each in events}
        self._clock_rate = codec.clock_rate
        self._packet_ticks = round(codec.clock_rate * PACKET_S)
        self._blank = _blank_packet(link)
        # In the lower half, since SRTP cannot follow a wrap that comes before its first packet.
        self._first_number = secrets.randbits(15)
        self._origin_ticks = secrets.randbits(32)
        self._sent_packets = self._sent_bytes = self._sent_ticks = 0
        self._sent_at = 0.0
        self._inbound = JitterBuffer(on_audio, codec)
        self._dtmf_decoder = DtmfDecoder()
        self._sources: dict[int, Reception | None] = {}
        self._forecast = LossForecast()
        self._reorder_timer: asyncio.TimerHandle | None = None
        self._plan_report()
        track.start(self._send_audio if link.sends else None, codec)

    @property
    def packets(self) -> PacketCounts:
        counts = [source.packets for source in self._sources.values() if source]
        return PacketCounts(sum(c.received for c in counts), sum(c.lost for c in counts))

    def close(self) -> None:
        self._track.stop()
        self._report_timer.cancel()
        if self._reorder_timer:
            self._reorder_timer.cancel()
        self._send_report(rtp.RtcpByePacket([self._link.ssrc]))

    def receive(self, datagram: bytes) -> bool:
        """SRTP or SRTCP. False if it is dropped, as forged, repeated or malformed."""
        is_report = rtp.is_rtcp(datagram)
        ssrc = int.from_bytes(datagram[4:8] if is_report else datagram[8:12])
        if ssrc not in self._sources and len(self._sources) >= _MAX_SOURCES:
            return False
        srtp = self._link.incoming
        try:
            data = srtp.unprotect_rtcp(datagram) if is_report else srtp.unprotect(datagram)
            self._sources.setdefault(ssrc)
            parsed = rtp.RtcpPacket.parse(data) if is_report else parse_packet(data)
        except (pylibsrtp.Error, ValueError, struct.error):
            return False
        if isinstance(parsed, list):
            self._take_reports(parsed, self._loop.time())
        elif self._link.receives:
            self._take_packet(parsed, self._loop.time())
        return True

    def _take_packet(self, packet: Packet, now: float) -> None:
        if packet.payload_type != self._payload_type:
            if packet.payload_type in self._event_types and (
                key := self._dtmf_decoder.digit_in(packet)
            ):
                self._on_digit(key)
            packet.payload = b""  # it still takes its turn, so nothing waits for it
        reception = self._sources[packet.ssrc]
        if reception is None:
            reception = self._sources[packet.ssrc] = Reception(packet, self._clock_rate)
        reception.count(packet, now)
        self._inbound.push(packet, now)
        if self._reorder_timer is None:
            self._plan_expiry()

    def _plan_expiry(self) -> None:
        if (deadline := self._inbound.deadline) is not None:
            self._reorder_timer = self._loop.call_at(deadline, self._expire)

    def _expire(self) -> None:
        self._reorder_timer = None
        self._inbound.expire(self._loop.time())
        self._plan_expiry()

    def _take_reports(self, packets: list[rtp.AnyRtcpPacket], now: float) -> None:
        for packet in packets:
            if isinstance(packet, rtp.RtcpSrPacket) and (source := self._sources.get(packet.ssrc)):
                source.note_sender_report(packet.sender_info.ntp_timestamp, now)
            if isinstance(packet, rtp.RtcpSrPacket | rtp.RtcpRrPacket):
                for report in packet.reports:
                    if report.ssrc == self._link.ssrc:
                        self._forecast.note(report, now)
        self._track.expect_loss(self._forecast.percent(now))

    def _send_audio(self, payload: bytes, index: int) -> None:
        self._sent_ticks = self._origin_ticks + index * self._packet_ticks
        self._sent_at = self._loop.time()
        header = _HEADER.pack(
            self._blank[0],
            self._payload_type if self._sent_packets else self._payload_type | MARKER,
            (self._first_number + self._sent_packets) % 2**16,
            self._sent_ticks % 2**32,
        )
        self._sent_packets += 1
        self._sent_bytes += len(payload)
        self._link.send(self._link.outgoing.protect(header + self._blank[_HEADER.size :] + payload))

    def _plan_report(self) -> None:
        delay_s = _REPORT_INTERVAL_S * random.uniform(0.5, 1.5)
        self._report_timer = self._loop.call_later(delay_s, self._report)

    def _report(self) -> None:
        self._plan_report()
        self._track.expect_loss(self._forecast.percent(self._loop.time()))
        self._send_report()

    def _send_report(self, *more: rtp.AnyRtcpPacket) -> None:
        link, now = self._link, self._loop.time()
        reports = [r for each in self._sources.values() if each and (r := each.report(now))]
        first: rtp.AnyRtcpPacket = rtp.RtcpRrPacket(link.ssrc, reports)
        if self._sent_packets:
            ticks = self._sent_ticks + round((now - self._sent_at) * self._clock_rate)
            counts = (count % 2**32 for count in (ticks, self._sent_packets, self._sent_bytes))
            sent = rtp.RtcpSenderInfo(current_ntp_time(), *counts)
            first = rtp.RtcpSrPacket(link.ssrc, sent, reports)
        name = rtp.RtcpSdesPacket.cname(link.ssrc, link.parameters.rtcp.cname or "")
        link.send(link.outgoing.protect_rtcp(b"".join(map(bytes, (first, name, *more)))))


def _blank_packet(link: Link) -> bytes:
    """A header with all that never changes: the source, and the mid if the peer wants that."""
    extensions = rtp.HeaderExtensionsMap()
    extensions.configure(link.parameters)
    packet = rtp.RtpPacket(ssrc=link.ssrc)
    packet.extensions.mid = link.parameters.muxId
    return packet.serialize(extensions)
