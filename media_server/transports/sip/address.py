"""The SIP addresses that a client may dial. They go into headers, so little is let through."""

import asyncio
import re
import socket

from media_server.rtp.udp import Address
from sayline_core.errors import ApiError
from sayline_core.peers import IpAllowlist, family_of

SIP_PORT = 5060

_USER = r"(?:[\w.!~*'()&=+$,-]|%[0-9a-f]{2}){1,128}"
_HOST = r"[a-z0-9][a-z0-9.-]{0,252}|\[[0-9a-f:.]{2,45}\]"
_PARAMETERS = r"(?:;user=phone|;transport=udp){0,2}"
_URI = re.compile(rf"sip:(?:{_USER}@)?({_HOST})(?::(\d{{1,5}}))?{_PARAMETERS}", re.I | re.ASCII)
_LOOK_UP_TIMEOUT_S = 5.0


def check_caller_id(caller_id: str) -> None:
    if not re.fullmatch(_USER, caller_id, re.I | re.ASCII):
        problem = "caller_id: must be a number or a name without spaces, such as +15550100"
        raise ApiError("invalid_request", problem, "caller_id")


def parse_target(uri: str) -> Address:
    match = _URI.fullmatch(uri)
    if not match or not 0 < (port := int(match[2] or SIP_PORT)) < 1 << 16:
        raise ApiError("invalid_request", "to: must be like sip:USER@HOST[:PORT]", "to")
    return match[1].strip("[]"), port


def source_for(host: str, peer: Address) -> str:
    """The address that a socket bound to `host` sends to `peer` from. Nothing is sent."""
    with socket.socket(family_of(host), socket.SOCK_DGRAM) as probe:
        probe.bind((host, 0))
        probe.connect(peer)
        return str(probe.getsockname()[0])


async def find_peer(uri: str, peers: IpAllowlist, family: socket.AddressFamily) -> Address:
    """A name is looked up once, and the call stays with the address that was checked."""
    host, port = parse_target(uri)
    try:
        async with asyncio.timeout(_LOOK_UP_TIMEOUT_S):
            found = await asyncio.get_running_loop().getaddrinfo(
                host, port, family=family, type=socket.SOCK_DGRAM
            )
    except (OSError, UnicodeError):
        raise ApiError("dial_failed", f"found no usable address for {host}", "to") from None
    for *_, address in found:
        if str(address[0]) in peers:
            return str(address[0]), port
    raise ApiError("forbidden_peer", f"{host} is no --sip-peer", "to")
