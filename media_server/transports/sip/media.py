"""Connects a SIP call's pair of ports to its RTP session, for the peer that SDP names alone."""

import asyncio
import logging
import secrets
from collections.abc import Callable

from media_server.audio.g711 import ALAW, MULAW
from media_server.rtp.codecs import CODECS
from media_server.rtp.packet import Packet, is_rtcp
from media_server.rtp.rtcp import PacketCounts
from media_server.rtp.session import PayloadTypes, RtpLink, RtpSession
from media_server.rtp.udp import Address
from media_server.transports.sip.sdp import LAWS, NegotiatedMedia
from media_server.transports.sip.udp import Udp
from sayline_core.audio.pcm import Pcm
from sayline_core.peers import ThrottledLogger
from sayline_core.token_bucket import TokenBucket

logger = logging.getLogger(__name__)

_ENCODERS = {"pcmu": MULAW, "pcma": ALAW}
# A peer that has agreed to both laws may change between them without renegotiating.
_RECEIVED_CODECS = {payload_type: CODECS[law] for payload_type, law in LAWS.items()}
# This leaves room for packets of 10 ms, for digits and reports, and for a backlog after a stall.
_PACKETS_PER_S, _BURST_PACKETS = 300, 1000
# The minimum that RFC 3550 recommends (section 6.2).
_REPORT_INTERVAL_S = 5.0


class SipMedia:
    def __init__(
        self, ports: tuple[Udp, Udp], hear: Callable[[Pcm], None], dtmf: Callable[[str], None]
    ) -> None:
        self._rtp_port, self._rtcp_port = ports
        # Reading starts now, or early media would wait in the sockets and be heard on answering.
        self._rtp_port.listen(self._take_rtp, batched=True)
        self._rtcp_port.listen(self._take_rtcp, batched=True)
        self._hear, self._dtmf = hear, dtmf
        self._now = asyncio.get_running_loop().time
        self._session: RtpSession | None = None
        self._peer: Address | None = None
        self._bucket = TokenBucket(_PACKETS_PER_S, _BURST_PACKETS)
        self._throttled_log = ThrottledLogger(logger)
        self.is_held = False
        self.heard_at = self._now()

    @property
    def packets(self) -> PacketCounts:
        return self._session.packets if self._session else PacketCounts()

    def apply(self, media: NegotiatedMedia, our_event_type: int) -> None:
        self._peer, self.is_held = media.address, media.is_held
        dtmf_types = {media.event_type, our_event_type}
        self._payload_types = PayloadTypes(media.payload_type, _RECEIVED_CODECS, dtmf_types)
        if self._session:
            self._session.payload_types = self._payload_types
        self.heard_at = self._now()

    def start(self) -> None:
        """Call this after the first `apply`."""
        ssrc, cname = secrets.randbits(32), secrets.token_hex(8)
        link = RtpLink(self._send_rtp, self._send_rtcp, ssrc, cname, _REPORT_INTERVAL_S)
        self._session = RtpSession(link, self._payload_types, self._take_audio, self._dtmf)
        self.heard_at = self._now()

    def send(self, pcm: Pcm, index: int) -> None:
        assert self._session
        self._session.send_audio(_ENCODERS[LAWS[self._payload_types.sent]].encode(pcm), index)

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._rtp_port.close()
        self._rtcp_port.close()

    def _send_rtp(self, data: bytes) -> None:
        if self._peer:
            self._rtp_port.send(data, self._peer)

    def _send_rtcp(self, data: bytes) -> None:
        if self._peer:
            self._rtcp_port.send(data, (self._peer[0], self._peer[1] + 1))

    def _take_audio(self, pcm: Pcm, _: Packet) -> None:
        if not self.is_held:  # music on hold is not the caller
            self._hear(pcm)

    def _take_rtp(self, data: bytes, source: Address) -> None:
        if self._peer:
            self._take(data, source, source == self._peer)

    def _take_rtcp(self, data: bytes, source: Address) -> None:
        if self._peer and is_rtcp(data):
            self._take(data, source, source[0] == self._peer[0])

    def _take(self, data: bytes, source: Address, is_from_peer: bool) -> None:
        if not self._session:
            return
        now = self._now()
        if not is_from_peer:
            self._throttled_log.warn("Dropping audio from %s:%d, which SDP did not name", *source)
        elif not self._bucket.spend(1, now):
            self._throttled_log.warn("Dropping a flood of audio from %s:%d", *source)
        else:
            self.heard_at = now
            if not self._session.receive(data) and not is_rtcp(data):
                self._throttled_log.warn("Dropping a malformed packet from %s:%d", *source)
