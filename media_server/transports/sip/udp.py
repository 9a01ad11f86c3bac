"""The UDP sockets of SIP and of its calls' audio. They open at once and queue nothing."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from media_server.rtp.socket_poller import SocketPoller
from media_server.rtp.ticker import poller_of, send_what_is_due
from media_server.rtp.udp import Address, PortAllocator, bind_udp

Receive = Callable[[bytes, Address], None]

_DEFAULT_RTP_PORTS = range(16384, 32768)


def source_for(host: str, peer: Address) -> str:
    """The address that a socket bound to `host` sends to `peer` from. Nothing is sent."""
    with bind_udp(host, 0) as probe:
        probe.connect(peer)
        return str(probe.getsockname()[0])


class Udp:
    def __init__(self, host: str, port: int) -> None:
        self._socket = bind_udp(host, port, ipv6_only=True)
        self._readers: SocketPoller | asyncio.AbstractEventLoop | None = None
        self.port: int = self._socket.getsockname()[1]

    def listen(self, receive: Receive, *, batched: bool = False) -> None:
        """On a busy server, a `batched` socket is read with the others once a packet time."""
        loop = asyncio.get_running_loop()
        self._readers = poller_of(loop) if batched else loop
        self._readers.add_reader(self._socket, partial(self._read, loop, receive))

    def send(self, data: bytes, address: Address) -> None:
        """A datagram that cannot be sent is dropped, as the network might have dropped it."""
        with suppress(OSError, OverflowError):
            self._socket.sendto(data, address)

    def close(self) -> None:
        if self._readers:
            self._readers.remove_reader(self._socket)
            self._readers = None
        self._socket.close()

    def _read(self, loop: asyncio.AbstractEventLoop, receive: Receive) -> None:
        send_what_is_due(loop)
        try:
            data, source = self._socket.recvfrom(1 << 16)
        except OSError:
            return
        receive(data, source[:2])


class PortPairs(PortAllocator):
    """Gives each call an even port for RTP, and the next one for RTCP."""

    def __init__(self, host: str, ports: range | None) -> None:
        super().__init__(ports or _DEFAULT_RTP_PORTS, ports_per_call=2)
        self._host = host

    def take(self) -> tuple[Udp, Udp]:
        return self.allocate(self._bind)

    def _bind(self, port: int) -> tuple[Udp, Udp]:
        rtp = Udp(self._host, port)
        try:
            return rtp, Udp(self._host, port + 1)
        except OSError:
            rtp.close()
            raise
