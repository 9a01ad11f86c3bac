"""The SIP port: lets allowed peers in, hands each message to its call, and dials."""

import asyncio
import logging
import time
from functools import partial
from ipaddress import ip_address

from aiosipua import SipMessage, SipRequest, SipResponse
from aiosipua.message import REQUIRED_REQUEST_HEADERS
from aiosipua.transport import _stamp_via_received

from media_server.call.call import Call
from media_server.call.registry import Calls
from media_server.rtp.udp import Address, UdpSocket
from media_server.transports.sip.address import check_caller_id, find_peer, source_for
from media_server.transports.sip.dialog import SipDialog
from media_server.transports.sip.leg import SipLeg, Timeouts
from media_server.transports.sip.sdp import read_media
from media_server.transports.sip.transactions import LIFETIME, TransactionLayer, reply_address
from media_server.transports.sip.udp import PortPairs
from sayline_core.errors import ApiError
from sayline_core.peers import IpAllowlist, ThrottledLogger, family_of
from sayline_core.token_bucket import TokenBucket

logger = logging.getLogger(__name__)

_MAX_MESSAGE_BYTES = 16384
# Each call has its own token bucket, so that a flood costs no other call its BYE.
_CALL_MESSAGES_PER_S, _CALL_BURST = 20, 200
_OTHER_MESSAGES_PER_S, _OTHER_BURST = 200, 1000
# An ended call is kept while its last messages may be repeated.
_MAX_ENDED_CALLS = 1024


def parse_message(data: bytes) -> SipRequest | SipResponse:
    """Raises `ValueError` unless it has all that a reply needs."""
    if len(data) > _MAX_MESSAGE_BYTES:
        raise ValueError("it is too long")
    try:
        message = SipMessage.parse(data)
        cseq, length = message.cseq, message.content_length
    except ValueError:
        raise ValueError("it is malformed") from None  # aiosipua's message would quote the peer
    for name in REQUIRED_REQUEST_HEADERS:
        if not message.get_header(name):
            raise ValueError(f"it has no {name} header")
    if len(message.body) < length:
        raise ValueError("it is truncated")
    if not cseq or (isinstance(message, SipRequest) and cseq.method != message.method):
        raise ValueError("its CSeq is not its method's")
    if not 0 <= (message.via[0].port or 0) < 1 << 16:
        raise ValueError("its Via has no valid port")
    return message


class SipEndpoint:
    def __init__(
        self,
        calls: Calls,
        peers: IpAllowlist,
        rtp_ports: PortPairs,
        public_ip: str | None = None,
        timeouts: Timeouts | None = None,
    ) -> None:
        self._calls, self._peers, self._rtp_ports = calls, peers, rtp_ports
        self._public_ip = public_ip
        self._timeouts = timeouts or Timeouts()
        self._throttled_log = ThrottledLogger(logger)
        self._bucket = TokenBucket(_OTHER_MESSAGES_PER_S, _OTHER_BURST)
        # These two are by Call-ID.
        self._dialogs: dict[str, tuple[SipDialog, TokenBucket]] = {}
        self._ended: dict[str, asyncio.TimerHandle] = {}

    def open(self, host: str, port: int) -> int:
        """Returns the port."""
        # Its warnings come at a peer's pace, and ours say the same.
        logging.getLogger("aiosipua").setLevel(logging.ERROR)
        self._host = host
        self._udp = UdpSocket(host, port, batched=False, ipv6_only=True)
        self._read_media = partial(
            read_media, peers=self._peers, ip_version=ip_address(host).version
        )
        self._udp.listen(self._receive)
        return self._udp.port

    def close(self) -> None:
        """The calls must have been closed."""
        for call_id in list(self._dialogs):
            self._forget(call_id)
        self._udp.close()

    async def dial(self, to: str, caller_id: str) -> Call:
        """Returns once it is answered."""
        check_caller_id(caller_id)
        peer = await find_peer(to, self._peers, family_of(self._host))
        try:
            dialog = self._new_dialog(peer)
        except OSError as error:
            raise ApiError("dial_failed", f"cannot reach {peer[0]}: {error.strerror}") from None
        leg, call = self._open_call(dialog.transactions.local_addr[0], self._timeouts.ring_s)
        try:
            self._keep(dialog.dial(leg, to, caller_id), dialog)
            await leg.settled.wait()
        except BaseException:
            call.end("hangup")
            raise
        if not leg.is_connected:
            raise ApiError("dial_failed", leg.problem or "the call was ended while it rang")
        return call

    def _receive(self, data: bytes, source: Address) -> None:
        if source[0] not in self._peers:
            self._throttled_log.warn("Ignoring SIP from %s, which is no --sip-peer", source[0])
        elif data.strip(b"\r\n\0 "):  # else it only keeps a NAT's mapping alive
            try:
                self._route(parse_message(data), source)
            except (ValueError, OSError) as problem:
                self._throttled_log.warn("Ignoring SIP from %s: %s", source[0], problem)

    def _route(self, message: SipRequest | SipResponse, source: Address) -> None:
        call_id = message.call_id or ""
        dialog, bucket = self._dialogs.get(call_id, (None, self._bucket))
        if not bucket.spend(1, time.monotonic()):
            self._throttled_log.warn("Dropping a flood of SIP from %s", source[0])
        elif isinstance(message, SipRequest):
            _stamp_via_received(message, source)
            dialog = dialog or self._new_dialog(reply_address(message, source))
            try:
                dialog.take_request(message, source)
            finally:
                if dialog.leg and call_id not in self._dialogs:
                    self._keep(call_id, dialog)
        elif dialog:
            dialog.take_response(message)

    def _new_dialog(self, peer: Address) -> SipDialog:
        is_outside = ip_address(peer[0]).is_global
        host = (is_outside and self._public_ip) or source_for(self._host, peer)
        transactions = TransactionLayer(self._udp, host, peer, self._timeouts.resend_s)
        return SipDialog(transactions, self._admit, self._has_room, self._throttled_log)

    def _has_room(self) -> bool:
        return self._calls.refusal() is None

    def _admit(self, host: str, offer: str) -> SipLeg:
        if offer:
            self._read_media(offer)  # so that one we must refuse never becomes a call
        return self._open_call(host)[0]

    def _open_call(self, host: str, ring_s: float | None = None) -> tuple[SipLeg, Call]:
        ports = self._rtp_ports.take()
        leg = SipLeg(host, ports, self._read_media, self._timeouts)
        try:
            return leg, self._calls.open(leg, connect_timeout_s=ring_s)
        except BaseException:
            for port in ports:
                port.close()
            raise

    def _keep(self, call_id: str, dialog: SipDialog) -> None:
        self._dialogs[call_id] = dialog, TokenBucket(_CALL_MESSAGES_PER_S, _CALL_BURST)
        dialog.on_end = partial(self._forget_later, call_id)

    def _forget_later(self, call_id: str) -> None:
        if call_id in self._dialogs:
            self._ended[call_id] = asyncio.get_running_loop().call_later(
                LIFETIME * self._timeouts.resend_s, self._forget, call_id
            )
        if len(self._ended) > _MAX_ENDED_CALLS:
            self._forget(next(iter(self._ended)))

    def _forget(self, call_id: str) -> None:
        self._dialogs.pop(call_id)[0].transactions.close()
        if timer := self._ended.pop(call_id, None):
            timer.cancel()
