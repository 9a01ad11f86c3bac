"""One UDP socket under any number of ICE agents."""

import asyncio
import time
from contextlib import suppress
from typing import Protocol

from aioice import stun

from media_server.rtp.udp import Address as Address
from media_server.rtp.udp import UdpSocket
from sayline_core.token_bucket import TokenBucket

_STUN_COOKIE = b"\x21\x12\xa4\x42"
_MAX_ADDRESSES = 32
# What one call may send: five times what audio in 10 ms packets needs. The rest is dropped.
_DATAGRAMS_PER_S = 500
_DATAGRAM_BURST = 1000
_FLOOD_PAUSE_S = 0.02
# From a socket that carries every call, so many are read before other work gets its turn.
_SHARED_READS = 16


class Agent(Protocol):
    """One call's ICE agent, as far as a socket needs to know it."""

    username: str
    password: str

    def awaits(self, transaction_id: bytes) -> bool: ...

    def datagram_received(self, data: bytes, addr: Address) -> None: ...

    def connection_lost(self, exc: Exception | None) -> None: ...


class SharedSocket(UdpSocket):
    """An ICE check names its agent, and a signed check ties its source address to that agent.

    Nothing else does, so no caller can draw away another's packets by claiming its address.
    """

    max_datagram_bytes = 2048  # more than any path carries in one piece

    def __init__(self, host: str, port: int, *, lasting: bool, batched: bool) -> None:
        """A `lasting` socket outlives its calls."""
        super().__init__(host, port, batched=batched)
        self._lasting = lasting
        self.reads_at_once = _SHARED_READS if lasting else 1
        self._members: dict[str, Membership] = {}
        self._routes: dict[Address, Membership] = {}
        self.listen(self._deliver)

    def join(self, agent: Agent) -> "Membership":
        member = self._members[agent.username] = Membership(self, agent)
        return member

    def leave(self, member: "Membership") -> None:
        if self._members.get(member.agent.username) is member:
            del self._members[member.agent.username]
        for address in member.addresses:
            if self._routes.get(address) is member:
                del self._routes[address]
        if not self._members and not self._lasting:
            self.close()

    def _deliver(self, data: bytes, source: Address) -> None:
        member = self._stun_recipient(data, source) if is_stun(data) else self._routes.get(source)
        if member is None:
            return
        member.heard_at = time.monotonic()
        if member.bucket.spend(1, member.heard_at):
            member.agent.datagram_received(data, source)
        elif not self._lasting:
            # Nobody else is on this socket, so the kernel can do the dropping, which costs less.
            self._readers.remove_reader(self._udp)
            self._loop.call_later(_FLOOD_PAUSE_S, self.listen, self._deliver)

    def _stun_recipient(self, data: bytes, source: Address) -> "Membership | None":
        with suppress(ValueError):
            message = stun.parse_message(data)
            if message.message_class != stun.Class.REQUEST:
                members = self._members.values()
                return next((m for m in members if m.agent.awaits(message.transaction_id)), None)
            member = self._members.get(message.attributes.get("USERNAME", "").partition(":")[0])
            if member and _is_check(message, member.agent.password):
                if len(member.addresses) < _MAX_ADDRESSES:
                    member.addresses.add(source)
                if source in member.addresses:
                    self._routes[source] = member
                    return member
        return None


class Membership:
    """An agent's share of a socket. To the agent, it is the transport."""

    def __init__(self, shared: SharedSocket, agent: Agent) -> None:
        self._socket = shared
        self.agent = agent
        self.addresses: set[Address] = set()
        self.heard_at = time.monotonic()
        self.bucket = TokenBucket(_DATAGRAMS_PER_S, _DATAGRAM_BURST)

    def sendto(self, data: bytes, addr: Address) -> None:
        self._socket.send(data, addr)

    def close(self) -> None:
        self._socket.leave(self)
        asyncio.get_running_loop().call_soon(self.agent.connection_lost, None)


def is_stun(data: bytes) -> bool:
    return data[0] < 4 and data[4:8] == _STUN_COOKIE


def _is_check(message: stun.Message, password: str) -> bool:
    is_whole = {"PRIORITY", "MESSAGE-INTEGRITY"} <= message.attributes.keys()
    return is_whole and message.check_message_integrity(password.encode())
