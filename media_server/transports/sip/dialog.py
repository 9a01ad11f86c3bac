"""One call's signalling.

Each call has user agents of its own, because aiosipua's never forget a call that we refused or
ended. They are given no work that needs a task.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from aiosipua import (
    Dialog,
    DialogState,
    IncomingCall,
    OutgoingCall,
    SdpMessage,
    SipRequest,
    SipResponse,
    SipUAC,
    SipUAS,
    create_dialog_from_request,
    serialize_sdp,
    stringify_uri,
)
from aiosipua.dialog import dialog_matches
from aiosipua.utils import format_addr

from media_server.rtp.udp import Address
from media_server.transports.sip.leg import SipLeg
from media_server.transports.sip.sdp import BadSdp
from media_server.transports.sip.transactions import TransactionLayer
from sayline_core.errors import ApiError
from sayline_core.peers import ThrottledLogger

_NAME = "Sayline"
_MAX_PARAMETERS = 32

# Takes our host as the peer knows it, and the peer's offer if it made one.
Admit = Callable[[str, str], SipLeg]


class SipDialog:
    def __init__(
        self,
        transactions: TransactionLayer,
        admit: Admit,
        has_room: Callable[[], bool],
        throttled_log: ThrottledLogger,
    ) -> None:
        self.transactions, self._admit, self._throttled_log = transactions, admit, throttled_log
        self._has_room = has_room
        self.leg: SipLeg | None = None
        self.on_end: Callable[[], None] = lambda: None
        self._client = SipUAC(transactions)
        self._server = server = SipUAS(transactions, uac=self._client, retransmit_2xx=False)
        server.on_invite, server.on_reinvite = self._take_call, self._renegotiate
        server.on_update = self._update
        server.on_bye = self._take_bye
        transactions.on_timeout = lambda: self._end("peer_timeout", "the peer does not respond")
        self._dialog = Dialog()
        self._outgoing: OutgoingCall | None = None
        self._about: dict[str, Any] = {}
        self._awaits_answer = self._is_ringing = self._has_ended = False

    def dial(self, leg: SipLeg, to: str, caller_id: str) -> str:
        """Returns the Call-ID."""
        self._adopt(leg)
        ours = f"sip:{caller_id}@{format_addr(*self.transactions.local_addr)}"
        self._about = {"caller_id": unquote(caller_id), "called_id": _user_in(to), "parameters": {}}
        self._outgoing = self._client.send_invite(
            ours, to, self.transactions.peer, leg.offer(), user_agent=_NAME
        )
        self._dialog = self._outgoing.dialog
        return self._dialog.call_id

    def take_request(self, request: SipRequest, source: Address) -> None:
        if request.method == "ACK":
            self._take_ack(request)
        elif not self.transactions.is_new(request, source):
            return
        elif request.method == "CANCEL" and self.leg:
            # It has crossed our answer, so a BYE will follow. aiosipua would drop the call.
            self.transactions.send_reply(self._dialog.create_response(request, 200))
        elif required := request.get_header_values("Require"):
            self._reply(request, 420, "Bad Extension", {"Unsupported": ", ".join(required)})
        elif request.method == "INVITE" and self._is_for_no_call(request):
            self._reply(request, 481)
        elif request.method == "OPTIONS" and not (self.leg or _tag(request) or self._has_room()):
            self._reply(request, 503)  # as an INVITE would get (RFC 3261, 11.2)
        else:
            if request.method != "UPDATE":
                request.remove_header("Content-Type")  # aiosipua would fail, mutely, on bad SDP
            self._server._on_message(request, source)

    def take_response(self, response: SipResponse) -> None:
        request, call = self.transactions.request_of(response), self._outgoing
        if not request or not call or request.method != "INVITE":
            return
        if response.status_code < 200:
            was_ringing, self._is_ringing = self._is_ringing, True
            if self._has_ended and not was_ringing:
                self._hang_up()
        elif response.status_code < 300:
            self._take_answer(response)
        elif self._dialog.state is DialogState.EARLY:
            self._dialog.terminate()
            self._end("rejected", f"the peer refused it with SIP status {response.status_code}")

    def _is_for_no_call(self, invite: SipRequest) -> bool:
        """aiosipua would start a new call with it."""
        if not self.leg:
            return bool(_tag(invite))
        return self._has_ended or self._dialog.state is not DialogState.CONFIRMED

    def _adopt(self, leg: SipLeg) -> None:
        self.leg, leg.hang_up = leg, self._leave

    def _take_call(self, call: IncomingCall) -> None:
        invite = call.invite
        self._about = _about(invite)
        try:
            leg = self._admit(self.transactions.local_addr[0], _sdp_in(invite))
        except BadSdp as problem:
            self._throttled_log.warn("Refused a SIP call whose SDP %s", problem)
            call.reject(488)
        except ApiError as refusal:
            self._throttled_log.warn("Refused a SIP call: %s", refusal)
            call.reject(503)  # a trunk tries its next server after this, but not after a 486
        else:
            self._adopt(leg)
            self._dialog = call.dialog
            self._dialog.route_set = list(invite.get_header_values("Record-Route"))  # not reversed
            self._dialog.confirm()
            self._renegotiate(call)

    def _renegotiate(self, call: IncomingCall) -> None:
        """An INVITE with no offer gets one, and its ACK has the answer."""
        assert self.leg
        invite = call.invite
        sdp = self._answer(invite) if _sdp_in(invite) else self.leg.offer()
        if not sdp:
            self._reply(invite, 488)  # and the call goes on as it was
            return
        self._awaits_answer = not _sdp_in(invite)
        self._follow_contact(invite)
        contact = f"<sip:{format_addr(*self.transactions.local_addr)}>"
        response = self._dialog.create_response(invite, 200, contact=contact)
        for route in invite.get_header_values("Record-Route"):
            response.add_header("Record-Route", route)
        response.text, response.content_type = serialize_sdp(sdp), "application/sdp"
        self.transactions.send_reply(response)

    def _update(self, _: IncomingCall, request: SipRequest) -> SdpMessage | None:
        return self._answer(request) if _sdp_in(request) else None

    def _answer(self, request: SipRequest) -> SdpMessage | None:
        assert self.leg
        try:
            return self.leg.answer(request.text)
        except BadSdp as problem:
            self._throttled_log.warn("Refused a change to a SIP call, whose SDP %s", problem)
            return None

    def _take_ack(self, ack: SipRequest) -> None:
        if dialog_matches(self._dialog, ack) and self.transactions.acknowledges_answer(ack):
            self._connect(ack.text if self._awaits_answer else None)

    def _take_answer(self, response: SipResponse) -> None:
        dialog = self._dialog
        if is_first := dialog.state is DialogState.EARLY:
            # aiosipua takes none of these from the answer.
            dialog.remote_tag = _tag(response)
            dialog.route_set = response.get_header_values("Record-Route")[::-1]
            self._follow_contact(response)
        bare = replace(response, headers=response.headers.copy(), body=b"")
        bare.remove_header("Session-Expires")  # its timer would miss refreshes, and end the call
        self._client.handle_response(bare, self.transactions.peer)
        if is_first and self._has_ended:
            self._hang_up()  # the answer crossed our CANCEL
        elif is_first:
            self._connect(response.text)

    def _connect(self, answer: str | None) -> None:
        if self.leg and not self._has_ended:
            try:
                if answer is not None:
                    self.leg.accept(answer)
                self.leg.connect(self._about)
            except BadSdp as problem:
                self._end("protocol_error", f"the peer's SDP {problem}")

    def _follow_contact(self, message: SipRequest | SipResponse) -> None:
        if contacts := message.contact:
            self._dialog.remote_target = stringify_uri(contacts[0].uri)

    def _take_bye(self, _: IncomingCall, __: SipRequest) -> None:
        self._dialog.terminate()
        self._end("disconnected")

    def _end(self, reason: str, problem: str | None = None) -> None:
        if self.leg and not self._has_ended:
            self.leg.end(reason, problem)

    def _leave(self) -> None:
        self._has_ended = True
        self.transactions.stop_answering()
        self._hang_up()
        self.on_end()

    def _hang_up(self) -> None:
        call, dialog = self._outgoing, self._dialog
        if dialog.state is DialogState.CONFIRMED:
            # Through another client, since ours would forget the call, and not ACK it again.
            SipUAC(self.transactions).send_bye(dialog, self.transactions.peer)
        elif call and dialog.state is DialogState.EARLY and self._is_ringing:
            SipUAC(self.transactions).send_cancel(replace(call, dialog=replace(dialog)))

    def _reply(
        self, to: SipRequest, status: int, reason: str = "", headers: dict[str, str] | None = None
    ) -> None:
        response = create_dialog_from_request(to).create_response(to, status, reason)
        for name, value in (headers or {}).items():
            response.set_header(name, value)
        self.transactions.send_reply(response)


def _sdp_in(request: SipRequest) -> str:
    return request.text.strip()


def _tag(message: SipRequest | SipResponse) -> str:
    return (message.to_addr and message.to_addr.tag) or ""


def _user_in(uri: str) -> str | None:
    if uri.lower().startswith("tel:"):
        return uri[4:].partition(";")[0]
    # aiosipua would cut the address at a semicolon in its user, as in +15550100;npdi@host.
    user, at, _ = uri.partition(":")[2].partition("@")
    return unquote(user.partition(";")[0]) if at else None


def _about(invite: SipRequest) -> dict[str, Any]:
    sender = invite.get_header("From") or ""
    custom = [(name, values[0]) for name, values in invite.headers.items() if values]
    custom = [(name.lower(), value) for name, value in custom if name.lower().startswith("x-")]
    return {
        "caller_id": _user_in(sender.rpartition("<")[2].partition(">")[0]),
        "called_id": _user_in(invite.uri),
        "parameters": dict(custom[:_MAX_PARAMETERS]),
    }
