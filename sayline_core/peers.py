"""An allowlist for ports that have no authentication, and a throttled log of their refusals."""

import logging
import socket
import time
from collections.abc import Sequence
from ipaddress import ip_address, ip_network

from sayline_core.token_bucket import TokenBucket

_LOOPBACK = ("127.0.0.0/8", "::1")


def family_of(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


class IpAllowlist:
    def __init__(self, networks: Sequence[str] = ()) -> None:
        self._networks = [ip_network(network) for network in networks or _LOOPBACK]

    def __contains__(self, host: str) -> bool:
        address = ip_address(host)
        is_one_host = not (address.is_multicast or address.is_unspecified)
        return is_one_host and any(address in network for network in self._networks)


class ThrottledLogger:
    """Warnings whose number a peer decides. After the first ten, one a second is logged."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._bucket = TokenBucket(1, 10)

    def warn(self, message: str, *values: object) -> None:
        if self._bucket.spend(1, time.monotonic()):
            self._logger.warning(message, *values)
