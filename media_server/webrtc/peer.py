"""A peer connection as both ends of a call need it: our sockets, our Opus, no outside servers."""

import time
from collections.abc import Callable

from aiortc import RTCBundlePolicy, RTCConfiguration, RTCPeerConnection, RTCRtpSender
from aiortc.rtp import RtpPacket

from media_server.audio.opus import OpusDecoder
from media_server.webrtc import internals, sdp
from media_server.webrtc.mux import Membership
from media_server.webrtc.ports import Ports
from media_server.webrtc.track import PacedTrack
from tts_engine.interface import Pcm

# ICE's own limit on candidate pairs (RFC 8445, section 6.1.2.5).
_MOST_CANDIDATES = 100
# A packet further behind than this is no latecomer: the sender has started counting afresh.
_MOST_PACKETS_LATE = 100


class Peer:
    def __init__(
        self, track: PacedTrack, on_audio: Callable[[Pcm, RtpPacket], None], ports: Ports
    ) -> None:
        # An empty list, because aiortc takes None to mean a public STUN server.
        configuration = RTCConfiguration(iceServers=[], bundlePolicy=RTCBundlePolicy.MAX_BUNDLE)
        self.connection = RTCPeerConnection(configuration)
        self._audio = self.connection.addTransceiver(track)
        codecs = RTCRtpSender.getCapabilities("audio").codecs
        self._audio.setCodecPreferences([c for c in codecs if c.mimeType == "audio/opus"])
        self._ports = ports
        self._on_audio = on_audio
        self._decoder = OpusDecoder()
        self._newest: RtpPacket | None = None
        self._memberships: list[Membership] = []
        self._candidates_left = _MOST_CANDIDATES
        internals.tap_packets(self._audio.receiver, self._take_packet)

    @property
    def silent_s(self) -> float:
        """How long it is since anything came from the other end, be it only a consent check."""
        return time.monotonic() - max(member.heard_at for member in self._memberships)

    async def bind(self) -> None:
        """Call this once the audio's transport is settled, and before the local description."""
        sockets = await self._ports.take()
        ice = self._audio.sender.transport.transport
        self._memberships = internals.use_sockets(ice, sockets, self._ports.network)

    async def add_candidates(self, description: str) -> None:
        candidates = sdp.usable_candidates(description)[: self._candidates_left]
        self._candidates_left -= len(candidates)
        for candidate in candidates:
            await self._audio.sender.transport.transport.addRemoteCandidate(candidate)

    def _take_packet(self, packet: RtpPacket) -> None:
        """Decode at once. A packet that was overtaken is dropped, and a lost one is not missed."""
        newest = self._newest
        if newest and newest.ssrc == packet.ssrc:
            behind = (newest.sequence_number - packet.sequence_number) % 2**16
            if behind < _MOST_PACKETS_LATE:
                return
        self._newest = packet
        self._on_audio(self._decoder.decode(packet.payload), packet)
