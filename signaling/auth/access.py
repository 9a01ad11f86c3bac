"""The settings that say who may use the server. `keys` and `origins` enforce them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address

from signaling.auth.rate_limits import RateLimiter


@dataclass(frozen=True)
class Access:
    api_keys: Sequence[str] = field(repr=False)
    # Pages that may call a server without keys, besides its own and this machine's. "*" is any.
    origins: Sequence[str]
    rates: RateLimiter
    # Whether a server without keys answers only under a loopback name.
    local_only: bool


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
