"""The `CallLeg` for SIP: its audio, hold, and the wait for a peer that has gone."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from aiosipua import SdpMessage

from media_server.audio.g711 import ALAW, MULAW
from media_server.call.leg import CallHandler, JsonEvent
from media_server.rtp.codecs import CODECS
from media_server.rtp.packet import Packet, is_rtcp
from media_server.rtp.rtcp import PacketCounts
from media_server.rtp.session import PayloadTypes, RtpLink, RtpSession
from media_server.rtp.ticker import choose_ticker
from media_server.rtp.udp import Address, UdpSocket
from media_server.transports.sip.sdp import LAWS, RATE, Descriptions, NegotiatedMedia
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


@dataclass(frozen=True)
class Timeouts:
    # The wait before a message is first sent again, which RFC 3261 calls T1.
    resend_s: float = 0.5
    ring_s: float = 60.0
    media_s: float = 30.0
    # The longest hold, and the longest silence of a peer that only listens.
    hold_s: float = 600.0


class SipLeg:
    transport = "sip"
    sample_rate = RATE

    def __init__(
        self,
        host: str,
        ports: tuple[UdpSocket, UdpSocket],
        read_media: Callable[[str], NegotiatedMedia],
        timeouts: Timeouts,
    ) -> None:
        self._descriptions = Descriptions(host, ports[0].port)
        self._rtp_port, self._rtcp_port = ports
        self._read_media = read_media
        self._timeouts = timeouts
        self._timeout_s = timeouts.media_s
        self._now = asyncio.get_running_loop().time
        self._held_at = self._heard_at = 0.0
        # Audio goes to, and is taken from, only the address that the peer's SDP names.
        self._peer: Address | None = None
        self._session: RtpSession | None = None
        self._bucket = TokenBucket(_PACKETS_PER_S, _BURST_PACKETS)
        self._throttled_log = ThrottledLogger(logger)
        self._is_held = self._is_closed = False
        self.hang_up: Callable[[], None] = lambda: None
        # Set once it has connected, or has ended without, for the reason in `problem`.
        self.settled = asyncio.Event()
        self.problem: str | None = None

    @property
    def is_connected(self) -> bool:
        return self._session is not None

    def attach(self, handler: CallHandler) -> None:
        self._handler = handler
        # Reading starts now, or early media would wait in the sockets and be heard on answering.
        self._rtp_port.listen(self._take_rtp)
        self._rtcp_port.listen(self._take_rtcp)

    def offer(self) -> SdpMessage:
        return self._descriptions.offer()

    def answer(self, offer: str) -> SdpMessage:
        negotiated = self._read_media(offer)
        answer = self._descriptions.answer(offer, negotiated)
        self._apply(negotiated)
        return answer

    def accept(self, answer: str) -> None:
        self._apply(self._read_media(answer))

    def connect(self, about: dict[str, Any]) -> None:
        if not self.is_connected:
            ssrc, cname = secrets.randbits(32), secrets.token_hex(8)
            link = RtpLink(self._send_rtp, self._send_rtcp, ssrc, cname, _REPORT_INTERVAL_S)
            self._session = RtpSession(link, self._payload_types, self._hear, self._handler.dtmf)
            self._heard_at = self._now()
            self._ticker = choose_ticker()
            self._ticker.add(self._tick)
            self._handler.connected(**about)
            self.settled.set()

    def end(self, reason: str, problem: str | None = None) -> None:
        if problem and not self.problem:
            logger.warning("Ending a SIP call: %s", problem)
            self.problem = problem
        self._handler.end(reason)

    def figures(self) -> dict[str, int]:
        return (self._session.packets if self._session else PacketCounts()).figures()

    def send(self, event: JsonEvent) -> None:
        if event["type"] == "call.ended" and event["reason"] == "connect_timeout":
            self.problem = "nobody answered"

    async def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            try:
                self.hang_up()
            finally:
                self.settled.set()
                if self._session:
                    self._ticker.discard(self._tick)
                    self._session.close()
                self._rtp_port.close()
                self._rtcp_port.close()

    def _apply(self, media: NegotiatedMedia) -> None:
        if media.is_held != self._is_held:
            logger.info("A SIP call is %s hold", "on" if media.is_held else "off")
            self._held_at = self._now()
        self._peer, self._is_held, self._heard_at = media.address, media.is_held, self._now()
        dtmf_types = {media.event_type, self._descriptions.event_type}
        self._payload_types = PayloadTypes(media.payload_type, _RECEIVED_CODECS, dtmf_types)
        if self._session:
            self._session.payload_types = self._payload_types
        expects_audio = media.direction == "sendrecv"
        self._timeout_s = self._timeouts.media_s if expects_audio else self._timeouts.hold_s

    def _tick(self, index: int) -> None:
        if self._is_held:  # nothing is pulled from the call, so its speech waits
            if self._now() - self._held_at > self._timeouts.hold_s:
                self.end("peer_timeout", f"it has been on hold for {self._timeouts.hold_s:g} s")
        elif self._now() - self._heard_at > self._timeout_s:
            self.end("peer_timeout", f"no audio has come for {self._timeout_s:g} s")
        elif self._session:
            law = _ENCODERS[LAWS[self._payload_types.sent]]
            self._session.send_audio(law.encode(self._handler.pull()), index)

    def _send_rtp(self, data: bytes) -> None:
        if self._peer:
            self._rtp_port.send(data, self._peer)

    def _send_rtcp(self, data: bytes) -> None:
        if self._peer:
            self._rtcp_port.send(data, (self._peer[0], self._peer[1] + 1))

    def _hear(self, pcm: Pcm, _: Packet) -> None:
        if not self._is_held:  # music on hold is not the caller
            self._handler.hear(pcm)

    def _take_rtcp(self, data: bytes, source: Address) -> None:
        if self._peer and is_rtcp(data):  # it may come from any of the peer's ports
            self._take_rtp(data, self._peer if source[0] == self._peer[0] else source)

    def _take_rtp(self, data: bytes, source: Address) -> None:
        if not (self._session and self._peer):
            return
        now = self._now()
        if source != self._peer:
            self._throttled_log.warn("Dropping audio from %s:%d, which SDP did not name", *source)
        elif not self._bucket.spend(1, now):
            self._throttled_log.warn("Dropping a flood of audio from %s:%d", *source)
        else:
            self._heard_at = now
            if not self._session.receive(data) and not is_rtcp(data):
                self._throttled_log.warn("Dropping a malformed packet from %s:%d", *source)
