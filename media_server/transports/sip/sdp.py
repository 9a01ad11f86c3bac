"""Offers and answers (RFC 3264). No I/O, no clock."""

import secrets
from copy import deepcopy
from dataclasses import dataclass
from ipaddress import ip_address

from aiosipua import SdpMessage, build_sdp, negotiate_sdp, parse_sdp

from media_server.rtp.udp import Address
from sayline_core.peers import IpAllowlist

RATE = 8000
# By their payload types, which RFC 3551 fixes.
LAWS = {0: "pcmu", 8: "pcma"}
_EVENT_TYPE = 101
_DIRECTIONS = ("sendrecv", "sendonly", "recvonly", "inactive")


class BadSdp(Exception):
    """The message completes "the peer's SDP"."""


@dataclass(frozen=True)
class NegotiatedMedia:
    """What the peer's offer or answer asks for."""

    # None if the peer gave the address 0.0.0.0, which some still use to hold a call.
    address: Address | None
    payload_type: int
    event_type: int | None
    direction: str

    @property
    def is_held(self) -> bool:
        return self.direction in ("sendonly", "inactive")


def read_media(text: str, peers: IpAllowlist, ip_version: int) -> NegotiatedMedia:
    try:
        sdp = parse_sdp(text)
    except ValueError:
        raise BadSdp("is malformed") from None
    audio, address = sdp.audio, sdp.rtp_address
    if not audio or not address or not 0 < audio.port < 1 << 16:
        raise BadSdp("has no audio")
    if audio.proto != "RTP/AVP":
        raise BadSdp("asks for encryption, or something else than plain RTP")
    laws = [codec.payload_type for codec in audio.codecs if codec.payload_type in LAWS]
    if not laws:
        raise BadSdp("has neither PCMU nor PCMA")
    events = [
        codec.payload_type
        for codec in audio.codecs
        if (codec.encoding_name.lower(), codec.clock_rate) == ("telephone-event", RATE)
        and 0 < codec.payload_type < 128
        and codec.payload_type not in LAWS
    ]
    event_type = events[0] if events else None
    try:
        host = ip_address(address[0])
    except ValueError:
        raise BadSdp("has no IP address for its audio") from None
    if host.is_unspecified:
        return NegotiatedMedia(None, laws[0], event_type, "inactive")
    if host.version != ip_version or str(host) not in peers:
        raise BadSdp(f"has its audio at {ip_address(host.packed)}, which is no --sip-peer")
    stated = (way for part in (audio, sdp) for way in _DIRECTIONS if way in part.attributes)
    return NegotiatedMedia((str(host), audio.port), laws[0], event_type, next(stated, "sendrecv"))


class Descriptions:
    """Writes our offers and answers for one call. Each must follow on from the last."""

    def __init__(self, host: str, port: int) -> None:
        self._host, self._port = host, port
        self._session_id = str(secrets.randbits(31))
        self._last: SdpMessage | None = None
        self.event_type = _EVENT_TYPE

    def offer(self) -> SdpMessage:
        sdp = build_sdp(
            self._host, self._port, 0, "PCMU", RATE, self.event_type, session_id=self._session_id
        )
        audio = sdp.media[0]
        audio.formats.insert(1, "8")
        audio.attributes["rtpmap"].insert(1, f"8 PCMA/{RATE}")
        if last := self._last:  # streams that were declined keep their places
            sdp.media = [audio if each is last.audio else each for each in last.media]
        return self._numbered(sdp)

    def answer(self, text: str, negotiated: NegotiatedMedia) -> SdpMessage:
        offer = parse_sdp(text)
        assert offer.audio
        # aiosipua would promise any packet time, and miss a direction given for the whole session.
        offer.audio.attributes = {negotiated.direction: []}
        self.event_type = negotiated.event_type or self.event_type
        sdp, _ = negotiate_sdp(
            offer,
            self._host,
            self._port,
            [negotiated.payload_type],
            negotiated.event_type or 0,
            session_id=self._session_id,
        )
        return self._numbered(sdp)

    def _numbered(self, sdp: SdpMessage) -> SdpMessage:
        """A peer may ignore a description whose version it has seen."""
        if last := self._last:
            sdp.origin = deepcopy(last.origin)
            if sdp != last:
                sdp.origin.session_version = str(int(last.origin.session_version) + 1)
        self._last = sdp
        return sdp
