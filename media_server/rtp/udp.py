"""Binds UDP sockets, and finds a free port for each call."""

import errno
import socket
from collections.abc import Callable
from typing import TypeVar

from sayline_core.errors import ApiError
from sayline_core.peers import family_of

Address = tuple[str, int]
_Bound = TypeVar("_Bound")

_RECEIVE_BUFFER_BYTES = 1 << 20


def bind_udp(host: str, port: int, *, ipv6_only: bool = False) -> socket.socket:
    udp = socket.socket(family_of(host), socket.SOCK_DGRAM)
    try:
        if ipv6_only and udp.family == socket.AF_INET6:
            udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
        udp.setblocking(False)
        udp.bind((host, port))
    except OSError:
        udp.close()
        raise
    return udp


class PortAllocator:
    """Goes round a range of ports, so that an ended call's stray packets reach no new call."""

    def __init__(self, ports: range, ports_per_call: int = 1) -> None:
        self._ports = ports
        start = ports.start + -ports.start % ports_per_call
        self._first_ports = range(start, ports.stop - ports_per_call + 1, ports_per_call)
        self._turn = 0

    def __len__(self) -> int:
        return len(self._first_ports)

    def allocate(self, bind: Callable[[int], _Bound]) -> _Bound:
        """Gives `bind` a call's first port, and tries the next if it finds that one in use."""
        for _ in self._first_ports:
            port = self._first_ports[self._turn % len(self)]
            self._turn += 1
            try:
                return bind(port)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise ApiError("unavailable", f"no UDP socket for the call: {error}") from error
        first, last = self._ports[0], self._ports[-1]
        raise ApiError("no_free_port", f"every UDP port from {first} to {last} is in use")
