"""UDP sockets that open at once and queue nothing."""

import asyncio
import errno
import socket
from collections.abc import Callable
from contextlib import suppress

from sayline_core.errors import ApiError
from sayline_core.peers import family_of

Address = tuple[str, int]
Receive = Callable[[bytes, Address], None]

_ANY_PORTS = range(16384, 32768)


def source_for(host: str, peer: Address) -> str:
    """The address that a socket bound to `host` sends to `peer` from. Nothing is sent."""
    with socket.socket(family_of(host), socket.SOCK_DGRAM) as probe:
        probe.bind((host, 0))
        probe.connect(peer)
        return str(probe.getsockname()[0])


class Udp:
    def __init__(self, host: str, port: int) -> None:
        self._socket = udp = socket.socket(family_of(host), socket.SOCK_DGRAM)
        try:
            if udp.family == socket.AF_INET6:
                udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            udp.setblocking(False)
            udp.bind((host, port))
        except OSError:
            udp.close()
            raise
        self.port: int = udp.getsockname()[1]

    def listen(self, receive: Receive) -> None:
        asyncio.get_running_loop().add_reader(self._socket, self._read, receive)

    def send(self, data: bytes, address: Address | None) -> None:
        """What cannot be sent is lost, as it might have been further on."""
        if address:
            with suppress(OSError, OverflowError):
                self._socket.sendto(data, address)

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            asyncio.get_running_loop().remove_reader(self._socket)
            self._socket.close()

    def _read(self, receive: Receive) -> None:
        try:
            data, source = self._socket.recvfrom(1 << 16)
        except OSError:
            return
        receive(data, source[:2])


class PortPairs:
    """An even port for RTP, and the next for RTCP. They go round, so stray packets die out."""

    def __init__(self, host: str, ports: range | None) -> None:
        self._host = host
        self._ports = ports = ports or _ANY_PORTS
        self._evens = range(ports.start + ports.start % 2, ports.stop - 1, 2)
        self._turn = 0

    def __len__(self) -> int:
        return len(self._evens)

    def take(self) -> tuple[Udp, Udp]:
        for _ in self._evens:
            port = self._evens[self._turn % len(self._evens)]
            self._turn += 1
            try:
                return self._bind(port)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise ApiError("unavailable", f"no UDP socket for the call: {error}") from None
        first, last = self._ports[0], self._ports[-1]
        raise ApiError("no_free_port", f"every UDP port from {first} to {last} is in use")

    def _bind(self, port: int) -> tuple[Udp, Udp]:
        rtp = Udp(self._host, port)
        try:
            return rtp, Udp(self._host, port + 1)
        except OSError:
            rtp.close()
            raise
