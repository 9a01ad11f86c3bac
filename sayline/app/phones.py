"""Opens the ports for SIP and AudioSocket that the settings ask for."""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from importlib.util import find_spec

from media_server.call.registry import Calls
from media_server.transports.audiosocket import AudioSocketServer
from media_server.transports.sip.udp import PortPairs
from sayline.settings.options import Settings, UsageError
from sayline_core.peers import IpAllowlist
from signaling.calls.routes import Dial

logger = logging.getLogger(__name__)


@asynccontextmanager
async def running_phones(settings: Settings, calls: Calls) -> AsyncIterator[Dial | None]:
    host = settings.phone_host or settings.host
    async with AsyncExitStack() as stack:
        if settings.audiosocket_port is not None:
            server = AudioSocketServer(calls, IpAllowlist(settings.audiosocket_peer))
            with _as_usage_error("--audiosocket-port"):
                port = await server.open(host, settings.audiosocket_port)
            stack.push_async_callback(server.close)
            logger.info("Taking AudioSocket calls on TCP port %d", port)
        yield stack.enter_context(_running_sip(settings, host, calls))


@contextmanager
def _running_sip(settings: Settings, host: str, calls: Calls) -> Iterator[Dial | None]:
    if settings.sip_port is None:
        yield None
        return
    if not find_spec("aiosipua"):
        raise UsageError("--sip-port needs the SIP stack: pip install 'sayline[sip]'")
    from media_server.transports.sip.endpoint import SipEndpoint

    rtp_ports = PortPairs(host, settings.sip_rtp_port)
    if not rtp_ports:
        raise UsageError("--sip-rtp-port needs an even port and the next one for each call.")
    endpoint = SipEndpoint(calls, IpAllowlist(settings.sip_peer), rtp_ports, settings.public_ip)
    with _as_usage_error("--sip-port"):
        port = endpoint.open(host, settings.sip_port)
    logger.info("Taking SIP calls on UDP port %d", port)
    try:
        yield endpoint.dial
    finally:
        endpoint.close()


@contextmanager
def _as_usage_error(option: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"Cannot listen: {error.strerror}. Check --phone-host and {option}."
        raise UsageError(problem) from error
