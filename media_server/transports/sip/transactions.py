"""Makes one call's messages survive UDP (RFC 3261, section 17), which aiosipua leaves undone.

It sends a request only once, acknowledges no refusal, and takes a repeated request for a new one.
"""

import asyncio
from collections.abc import Callable

from aiosipua import SipMessage, SipRequest, SipResponse, SipTransport

from media_server.rtp.udp import Address, UdpSocket
from media_server.transports.sip.address import SIP_PORT

# In units of the first wait, which the RFC calls T1.
_MAX_WAIT = 8
LIFETIME = 64
_REMEMBERED_REPLIES = 16
_ALLOWED = "INVITE, ACK, BYE, CANCEL, OPTIONS, UPDATE"

# A transaction's branch, sequence number and method. An ACK of a 2xx has a branch of its own.
_Key = tuple[str | None, int, str]


def reply_address(request: SipRequest, source: Address) -> Address:
    """A reply always goes to the host that the request came from, whatever its Via says."""
    via = request.via[0]
    return source if "rport" in via.params else (source[0], via.port or SIP_PORT)


def number_of(message: SipMessage) -> int:
    assert message.cseq
    return message.cseq.seq


def _key(message: SipMessage) -> _Key:
    assert message.cseq
    return message.via[0].branch, message.cseq.seq, message.cseq.method


class TransactionLayer(SipTransport):
    """aiosipua's transport. Requests go to the call's peer alone, wherever their headers point."""

    def __init__(self, udp: UdpSocket, host: str, peer: Address, first_wait_s: float) -> None:
        super().__init__((host, udp.port))
        self.peer = self._reply_to = peer
        self.on_timeout: Callable[[], None] = lambda: None
        self._udp = udp
        self._first_wait_s = first_wait_s
        self._requests: dict[_Key, SipRequest] = {}
        self._replies: dict[_Key, bytes] = {}
        self._timers: dict[_Key, asyncio.TimerHandle] = {}
        # Our reply to the latest INVITE, which is repeated until its ACK comes.
        self._unacknowledged: _Key | None = None

    def send(self, message: SipRequest | SipResponse, addr: Address) -> None:
        assert isinstance(message, SipRequest)
        message.remove_header("Supported")  # or the answer might come in a provisional response
        if message.method == "INVITE":
            message.set_header("Allow", _ALLOWED)
        if message.method == "ACK":
            self._udp.send(bytes(message), self.peer)
        else:
            self._requests[_key(message)] = message
            self._repeat(_key(message), bytes(message), self.peer)

    def send_reply(self, response: SipResponse) -> None:
        if response.status_code < 200:
            return  # the final one follows at once, and until it arrives the peer must keep asking
        response.set_header("Allow", _ALLOWED)
        key, data = _key(response), bytes(response)
        self._replies[key] = data
        if len(self._replies) > _REMEMBERED_REPLIES:
            del self._replies[next(iter(self._replies))]
        if key[2] == "INVITE" and response.status_code < 300:
            self.stop_answering()
            self._unacknowledged = key
            self._repeat(key, data, self._reply_to)
        else:
            self._udp.send(data, self._reply_to)

    def is_new(self, request: SipRequest, source: Address) -> bool:
        """A request that is a retransmission is sent its reply again."""
        self._reply_to = reply_address(request, source)
        if reply := self._replies.get(_key(request)):
            self._udp.send(reply, self._reply_to)
        return not reply

    def acknowledges_answer(self, ack: SipRequest) -> bool:
        if not self._unacknowledged or self._unacknowledged[1] != number_of(ack):
            return False
        self.stop_answering()
        return True

    def stop_answering(self) -> None:
        if self._unacknowledged:
            self._stop(self._unacknowledged)
        self._unacknowledged = None

    def request_of(self, response: SipResponse) -> SipRequest | None:
        """Returns the request of ours that this answers, and stops retransmitting it."""
        if request := self._requests.get(_key(response)):
            if response.status_code >= 200 or request.method == "INVITE":
                self._stop(_key(response))
            if response.status_code >= 300 and request.method == "INVITE":
                self.send(_acknowledgement(request, response), self.peer)
        return request

    def close(self) -> None:
        for key in list(self._timers):
            self._stop(key)

    def _repeat(self, key: _Key, data: bytes, to: Address, waited: int = 0) -> None:
        if waited >= LIFETIME:
            self._stop(key)
            self.on_timeout()
            return
        self._udp.send(data, to)
        wait = min(waited + 1, _MAX_WAIT)
        self._timers[key] = asyncio.get_running_loop().call_later(
            wait * self._first_wait_s, self._repeat, key, data, to, waited + wait
        )

    def _stop(self, key: _Key) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()


def _acknowledgement(invite: SipRequest, refusal: SipResponse) -> SipRequest:
    ack = SipRequest(method="ACK", uri=invite.uri)
    for name in ("Via", "Max-Forwards", "From", "To", "Call-ID"):
        ack.set_header(name, (refusal if name == "To" else invite).get_header(name) or "")
    ack.set_header("CSeq", f"{number_of(invite)} ACK")
    return ack
