"""Decides which UDP addresses and ports a call gets, and which address it advertises."""

import errno
from dataclasses import dataclass
from ipaddress import ip_address

import ifaddr

from media_server.rtp.udp import PortAllocator
from media_server.transports.webrtc.mux import SharedSocket


@dataclass(frozen=True)
class Network:
    # An address of this machine, or 0.0.0.0 or :: for all of them.
    host: str = "127.0.0.1"
    # One port carries every call. Of a longer range each call takes one. None: any free port.
    ports: range | None = None
    public_ip: str | None = None
    stun_server: tuple[str, int] | None = None


class Ports:
    def __init__(self, network: Network, *, timed: bool = False) -> None:
        self._batched = not timed  # a benchmark's caller times each packet as it arrives
        self.network = network
        self._allocator = PortAllocator(network.ports or range(1))  # port 0 is any free port
        self._shared: list[SharedSocket] = []

    async def open(self) -> None:
        """Raises `OSError` now if no call could ever be given a socket."""
        ports = self.network.ports
        if ports is not None and len(ports) == 1:
            self._shared = self._bind(ports[0], lasting=True)
        else:
            for trial in self._bind(0):
                trial.close()

    def close(self) -> None:
        for shared in self._shared:
            shared.close()

    async def take(self) -> list[SharedSocket]:
        """A socket on each address. One that is not shared closes when its call leaves it."""
        return self._shared or self._allocator.allocate(self._bind)

    def _bind(self, port: int, *, lasting: bool = False) -> list[SharedSocket]:
        sockets: list[SharedSocket] = []
        addresses = self._addresses()
        for address in addresses:
            try:
                sockets.append(SharedSocket(address, port, lasting=lasting, batched=self._batched))
            except OSError as error:
                # One interface of several may be down, or still checking its address.
                if error.errno == errno.EADDRNOTAVAIL and len(addresses) > 1:
                    continue
                for bound in sockets:
                    bound.close()
                raise
        return sockets

    def _addresses(self) -> list[str]:
        host = self.network.host
        if self.network.public_ip or not ip_address(host).is_unspecified:
            return [host]
        # A socket for each address, so that replies leave from the address that was called.
        found = [ip.ip for adapter in ifaddr.get_adapters() for ip in adapter.ips]
        addresses = [ip if isinstance(ip, str) else ip[0] for ip in found]
        return [a for a in dict.fromkeys(addresses) if not ip_address(a).is_link_local]
