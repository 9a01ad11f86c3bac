"""Every use of aiortc's and aioice's private parts. Their versions are pinned for this reason."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any, cast

from aioice import Candidate, Connection
from aioice.candidate import candidate_foundation, candidate_priority
from aioice.ice import StunProtocol, server_reflexive_candidate
from aiortc import RTCIceTransport, RTCRtpReceiver
from aiortc.rtp import RtpPacket

from media_server.webrtc.mux import Membership, SharedSocket
from media_server.webrtc.ports import Network

logger = logging.getLogger(__name__)

# The answer waits for STUN, so a server that is down must not be given long.
_STUN_TIMEOUT_S = 0.2


def tap_packets(receiver: RTCRtpReceiver, on_packet: Callable[[RtpPacket], None]) -> None:
    """Take each packet as it arrives, in place of the receiver's jitter buffer and decoder.

    That buffer holds 80 ms, and stalls for 260 ms after one loss: both would delay a barge-in.
    """

    class Tap:
        def add(self, packet: RtpPacket, retransmitted: bool = False) -> tuple[bool, list[Any]]:
            on_packet(packet)
            return False, []

    name = "_RTCRtpReceiver__jitter_buffer"
    getattr(receiver, name)  # fail loudly if it has gone
    setattr(receiver, name, Tap())


class _Agent(StunProtocol):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.username = connection.local_username
        self.password = connection.local_password

    def awaits(self, transaction_id: bytes) -> bool:
        return transaction_id in self.transactions


def use_sockets(
    transport: RTCIceTransport, sockets: list[SharedSocket], network: Network
) -> list[Membership]:
    """Make ICE offer these sockets. Left alone it binds random ports, and never on loopback."""
    connection = transport._connection
    agents, memberships = [], []
    for index, socket in enumerate(sockets):
        agent = _Agent(connection)
        memberships.append(socket.join(agent))
        agent.connection_made(cast(asyncio.BaseTransport, memberships[-1]))
        host, port = socket.address
        agent.local_candidate = Candidate(
            foundation=candidate_foundation("host", "udp", host),
            component=1,
            transport="udp",
            priority=candidate_priority(1, "host", 65535 - index),
            host=network.public_ip or host,
            port=port,
            type="host",
        )
        agents.append(agent)
    connection._protocols += agents

    async def gather(component: int, addresses: list[str], timeout: int = 0) -> list[Candidate]:
        candidates = [agent.local_candidate for agent in agents]
        if network.stun_server:
            candidates += await _ask_stun(agents, network.stun_server)
        return candidates

    connection.get_component_candidates = gather  # type: ignore[method-assign]
    return memberships


async def _ask_stun(agents: list[_Agent], server: tuple[str, int]) -> list[Candidate]:
    answers = await asyncio.gather(
        *(
            asyncio.wait_for(server_reflexive_candidate(agent, server), _STUN_TIMEOUT_S)
            for agent in agents
            if ":" not in agent.local_candidate.host
        ),
        return_exceptions=True,
    )
    found = [answer[0] for answer in answers if not isinstance(answer, BaseException)]
    if not found:
        logger.warning("The STUN server %s:%d did not answer in time", *server)
    return found
