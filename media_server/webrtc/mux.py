"""One UDP socket under any number of ICE agents."""

import asyncio
import time
from contextlib import suppress
from typing import Any, Protocol, cast

from aioice import stun

Address = tuple[str, int]

_STUN_COOKIE = b"\x21\x12\xa4\x42"
_MOST_ADDRESSES = 32


class Agent(Protocol):
    """One call's ICE agent, as far as a socket needs to know it."""

    username: str
    password: str

    def awaits(self, transaction_id: bytes) -> bool: ...

    def datagram_received(self, data: bytes, addr: Address) -> None: ...

    def connection_lost(self, exc: Exception | None) -> None: ...


class SharedSocket(asyncio.DatagramProtocol):
    """A check names its agent, and a check that is signed ties its source address to that agent.

    Nothing else does, so no caller can draw away another's packets by claiming its address.
    """

    def __init__(self, lasting: bool) -> None:
        self._lasting = lasting
        self._members: dict[str, Membership] = {}
        self._routes: dict[Address, Membership] = {}

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.DatagramTransport, transport)
        self.address: Address = transport.get_extra_info("sockname")[:2]

    def datagram_received(self, data: bytes, addr: tuple[Any, ...]) -> None:
        source: Address = (addr[0], addr[1])
        is_stun = data[4:8] == _STUN_COOKIE and data[0] < 4
        if member := self._stun_recipient(data, source) if is_stun else self._routes.get(source):
            member.heard_at = time.monotonic()
            member.agent.datagram_received(data, source)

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

    def close(self) -> None:
        self.transport.close()

    def _stun_recipient(self, data: bytes, source: Address) -> "Membership | None":
        with suppress(ValueError):
            message = stun.parse_message(data)
            if message.message_class != stun.Class.REQUEST:
                members = self._members.values()
                return next((m for m in members if m.agent.awaits(message.transaction_id)), None)
            member = self._members.get(message.attributes.get("USERNAME", "").partition(":")[0])
            if member and _is_signed(message, member.agent.password):
                if len(member.addresses) < _MOST_ADDRESSES:
                    member.addresses.add(source)
                if source in member.addresses:
                    self._routes[source] = member
                    return member
        return None


class Membership:
    """An agent's share of a socket. To the agent, it is the transport."""

    def __init__(self, socket: SharedSocket, agent: Agent) -> None:
        self._socket = socket
        self.agent = agent
        self.addresses: set[Address] = set()
        self.heard_at = time.monotonic()

    def sendto(self, data: bytes, addr: Address) -> None:
        transport: Any = self._socket.transport  # the stubs lack get_write_buffer_size
        # Audio that had to queue behind a full socket would be too late to be of use.
        if not transport.is_closing() and not transport.get_write_buffer_size():
            transport.sendto(data, addr)

    def close(self) -> None:
        self._socket.leave(self)
        asyncio.get_running_loop().call_soon(self.agent.connection_lost, None)


def _is_signed(message: stun.Message, password: str) -> bool:
    return "MESSAGE-INTEGRITY" in message.attributes and message.check_message_integrity(
        password.encode()
    )
