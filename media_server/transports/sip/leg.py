"""The `CallLeg` for SIP: the call's clock, hold, and the wait for a peer that has gone."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from aiosipua import SdpMessage

from media_server.call.leg import CallHandler, JsonEvent
from media_server.rtp.ticker import Ticker, choose_ticker
from media_server.transports.sip.media import SipMedia
from media_server.transports.sip.sdp import RATE, Descriptions, NegotiatedMedia
from media_server.transports.sip.udp import Udp

logger = logging.getLogger(__name__)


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
        ports: tuple[Udp, Udp],
        read_media: Callable[[str], NegotiatedMedia],
        timeouts: Timeouts,
    ) -> None:
        self._descriptions = Descriptions(host, ports[0].port)
        self._ports = ports
        self._read_media = read_media
        self._timeouts = timeouts
        self._timeout_s = timeouts.media_s
        self._held_at = 0.0
        self._now = asyncio.get_running_loop().time
        self._ticker: Ticker | None = None
        self._is_closed = False
        self.hang_up: Callable[[], None] = lambda: None
        # Set once it has connected, or has ended without, for the reason in `problem`.
        self.settled = asyncio.Event()
        self.problem: str | None = None

    @property
    def is_connected(self) -> bool:
        return self._ticker is not None

    def attach(self, handler: CallHandler) -> None:
        self._handler = handler
        self._media = SipMedia(self._ports, handler.hear, handler.dtmf)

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
            self._media.start()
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
        received, lost = self._media.packets
        return {"packets_received": received, "packets_lost": lost}

    def send(self, event: JsonEvent) -> None:
        if event["type"] == "call.ended" and event["reason"] == "connect_timeout":
            self.problem = "nobody answered"

    async def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            if self._ticker is not None:
                self._ticker.discard(self._tick)
            try:
                self.hang_up()
            finally:
                self.settled.set()
                self._media.close()

    def _apply(self, negotiated: NegotiatedMedia) -> None:
        if negotiated.is_held != self._media.is_held:
            logger.info("A SIP call is %s hold", "on" if negotiated.is_held else "off")
            self._held_at = self._now()
        self._media.apply(negotiated, self._descriptions.event_type)
        expects_audio = negotiated.direction == "sendrecv"
        self._timeout_s = self._timeouts.media_s if expects_audio else self._timeouts.hold_s

    def _tick(self, index: int) -> None:
        if self._media.is_held:  # nothing is pulled from the call, so its speech waits
            if self._now() - self._held_at > self._timeouts.hold_s:
                self.end("peer_timeout", f"it has been on hold for {self._timeouts.hold_s:g} s")
        elif self._now() - self._media.heard_at > self._timeout_s:
            self.end("peer_timeout", f"no audio has come for {self._timeout_s:g} s")
        else:
            self._media.send(self._handler.pull(), index)
