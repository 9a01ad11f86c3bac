"""A SIP call's audio. aiortp numbers the packets and writes the reports."""

import asyncio
import logging
import secrets
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from aiortp.base_session import BaseRTPSession
from aiortp.packet import RtcpPacket, RtcpSrPacket, RtpPacket, is_rtcp
from aiortp.sender import RtpSender
from aiortp.transport import RtpTransport

from media_server.audio.g711 import ALAW, MULAW
from media_server.rtp.codecs import CODECS
from media_server.rtp.dtmf import DtmfDecoder
from media_server.rtp.jitter_buffer import JitterBuffer
from media_server.rtp.packet import Packet
from media_server.transports.sip.sdp import LAWS, RATE, NegotiatedMedia
from media_server.transports.sip.udp import Address, Udp
from sayline_core.audio.pcm import Pcm
from sayline_core.peers import ThrottledLogger
from sayline_core.token_bucket import TokenBucket

logger = logging.getLogger(__name__)

_ENCODERS = {"pcmu": MULAW, "pcma": ALAW}
# Room for packets of 10 ms, with digits and reports, and for those that a stall has held up.
_PACKETS_PER_S, _BURST_PACKETS = 300, 1000


class Rtp(BaseRTPSession):
    """aiortp's own session hears anyone, answers anyone's STUN, and holds packets back for a jitter
    buffer. This hears the negotiated peer alone, and passes each packet on as it comes.
    """

    def __init__(
        self, ports: tuple[Udp, Udp], hear: Callable[[Pcm], None], dtmf: Callable[[str], None]
    ) -> None:
        super().__init__(payload_type=0, clock_rate=RATE, cname=secrets.token_hex(8))
        # From now, or all that comes while it rings would wait in the socket, and be heard later.
        ports[0].listen(self._handle_rtp)
        ports[1].listen(self._handle_rtcp)
        # All that the stack asks of these is `send` and `close`.
        self._rtp_transport, self._rtcp_transport = (cast(RtpTransport, udp) for udp in ports)
        self._sender = RtpSender(self._rtp_transport, 0, self._ssrc, enable_history=False)
        self._hear, self._dtmf = hear, dtmf
        self._now = asyncio.get_running_loop().time
        # A peer that has agreed to both laws may change between them without a word.
        self._inbound = {kind: JitterBuffer(self._give, CODECS[law]) for kind, law in LAWS.items()}
        self._inbound_type = 0
        self._dtmf_decoder = DtmfDecoder()
        self._bucket = TokenBucket(_PACKETS_PER_S, _BURST_PACKETS)
        self._throttled_log = ThrottledLogger(logger)
        self._origin_ticks = secrets.randbits(32)
        self._next_index: int | None = None
        self._event_types: set[int | None] = set()
        self.is_held = False
        self.heard_at = self._now()
        # Of the sources before the present one.
        self._earlier_received = self._earlier_lost = 0

    def follow(self, terms: NegotiatedMedia, our_event_type: int) -> None:
        self._payload_type, self.is_held = terms.payload_type, terms.is_held
        self._event_types = {terms.event_type, our_event_type}
        self._remote_addr = self._remote_rtcp_addr = None
        if terms.address:
            self.update_remote(terms.address)
        self.heard_at = self._now()

    def start(self) -> None:
        self._rtcp_task = asyncio.create_task(self._run_rtcp(), name="rtcp")
        self.heard_at = self._now()

    def send(self, pcm: Pcm, index: int) -> None:
        """`index` counts packet times, so the timestamps run on through a hold."""
        assert self._sender
        payload = _ENCODERS[LAWS[self._payload_type]].encode(pcm)
        ticks = (self._origin_ticks + index * len(pcm)) % 2**32
        marker = index != self._next_index
        self._next_index = index + 1
        self._sender.send_raw(self._payload_type, payload, ticks, marker, self._remote_addr)

    def expire(self) -> None:
        """Stop waiting for packets that were overtaken too long ago."""
        for inbound in self._inbound.values():
            inbound.expire(self._now())

    def counts(self) -> tuple[int, int]:
        """The peer's packets that have come, and that were lost."""
        stats = self._stream_stats
        received, lost = (stats.packets_received, max(stats.packets_lost, 0)) if stats else (0, 0)
        return self._earlier_received + received, self._earlier_lost + lost

    def _send_rtcp_report(self) -> None:
        with suppress(struct.error):  # a peer's wild timestamps can make its jitter too big to tell
            super()._send_rtcp_report()

    def _give(self, pcm: Pcm, _: Packet) -> None:
        if not self.is_held:  # music on hold is not the caller
            self._hear(pcm)

    def _admits(self, source: Address, is_from_peer: bool) -> bool:
        if not self._rtcp_task:  # it has not started
            return False
        if not is_from_peer:
            self._throttled_log.warn("Dropping audio from %s:%d, which SDP did not name", *source)
        elif not self._bucket.spend(1, self._now()):
            self._throttled_log.warn("Dropping a flood of audio from %s:%d", *source)
        else:
            self.heard_at = self._now()
            return True
        return False

    def _handle_rtp(self, data: bytes, addr: Address) -> None:
        peer = self._remote_addr
        if not peer or not self._admits(addr, addr == peer) or is_rtcp(data):
            return
        try:
            parsed = RtpPacket.parse(data)
        except ValueError as problem:
            self._throttled_log.warn("Dropping a packet from %s:%d: %s", *addr, problem)
            return
        if parsed.ssrc != self._remote_ssrc:
            self._earlier_received, self._earlier_lost = self.counts()
            self._remote_ssrc_changed(parsed.ssrc)
        assert self._stream_stats
        self._stream_stats.add(parsed)
        kind, number = parsed.payload_type, parsed.sequence_number
        packet = Packet(
            kind, bool(parsed.marker), number, parsed.timestamp, parsed.ssrc, parsed.payload
        )
        if kind in LAWS:
            self._inbound_type = kind
        else:
            if kind in self._event_types and (digit := self._dtmf_decoder.digit_in(packet)):
                self._dtmf(digit)
            packet.payload = b""  # it still takes its turn, so nothing waits for it
        self._inbound[self._inbound_type].push(packet, self._now())

    def _handle_rtcp(self, data: bytes, addr: Address) -> None:
        peer = self._remote_addr
        if peer and self._admits(addr, addr[0] == peer[0]):
            with suppress(ValueError, struct.error):
                for report in RtcpPacket.parse(data):
                    if isinstance(report, RtcpSrPacket):
                        self._record_incoming_sr(report.sender_info.ntp_timestamp)
