"""What a carrier asks when a call comes in. The reply is XML that points it to the stream."""

import logging
import time
from urllib.parse import parse_qsl
from xml.etree.ElementTree import Element, tostring

from aiohttp import web

from media_server.call.registry import Calls
from media_server.transports.websocket.carriers import Carrier, Twilio
from media_server.transports.websocket.dialect import BadFrame
from sayline_core.errors import ApiError
from signaling.auth.keys import ApiKeys, bearer
from signaling.http.bodies import read_text, require_type
from signaling.http.policy import Policy
from signaling.telephony.auth import WebhookAuth
from signaling.telephony.stream_tokens import StreamTokens, WebhookInfo

logger = logging.getLogger(__name__)

FORM = "application/x-www-form-urlencoded"
_MAX_FIELDS = 256
_MAX_ID_CHARS = 256


class Webhook:
    def __init__(
        self, carrier: type[Carrier], calls: Calls, auth: WebhookAuth, keys: ApiKeys
    ) -> None:
        self.carrier = carrier
        self.path = f"/v1/telephony/{carrier.transport}"
        self._calls = calls
        self._auth = auth
        self._keys = keys
        own = auth.twilio_auth_token if carrier is Twilio else auth.secret
        # A carrier's own secret is asked for once it is set, even on a server without keys.
        known_secrets = [own] if own else keys.known
        self._is_guarded = bool(known_secrets)
        self._tokens = StreamTokens(carrier.transport, known_secrets)

    @Policy(auth="carrier", open_in_drain=True, also_takes={FORM: None}, gives=["text/xml"])
    async def answer(self, request: web.Request) -> web.Response:
        """Answer a carrier's call with the XML that starts its stream."""
        try:
            info = await self._read_info(request)
            token = self._tokens.issue(info, time.time())
        except ApiError as error:
            logger.warning("Refused a %s webhook: %s", self.carrier.transport, error)
            raise
        try:
            self._calls.reserve(token)
        except ApiError as error:
            logger.warning("A %s caller got the busy signal: %s", self.carrier.transport, error)
            return _reply(Element(self.carrier.reject_verb, reason="busy"))
        url = "ws" + self._base_url(request)[len("http") :] + self.path
        return _reply(self.carrier.stream_verb(url, token))

    def redeem(self, token: str) -> WebhookInfo:
        """What was learned of the call that a stream's token was issued for."""
        self._calls.release(token)
        try:
            return self._tokens.redeem(token, time.time())
        except ValueError as error:
            if self._is_guarded:
                raise BadFrame(str(error)) from None
            return WebhookInfo()

    async def _read_info(self, request: web.Request) -> WebhookInfo:
        if request.body_exists:
            require_type(request, FORM)
        form = _fields(await read_text(request))
        base = self._base_url(request)
        if self._keys.known and bearer(request):
            self._keys.check(request)
        elif self._is_guarded and (problem := self._auth_problem(request, base, form)):
            raise ApiError("invalid_signature", problem)
        ids = {name: value[:_MAX_ID_CHARS] for name, value in form}
        parameters = dict(_fields(request.rel_url.raw_query_string))
        return WebhookInfo(
            caller_id=ids.get("From"), called_id=ids.get("To"), parameters=parameters
        )

    def _auth_problem(
        self, request: web.Request, base: str, form: list[tuple[str, str]]
    ) -> str | None:
        if self.carrier is not Twilio:
            if self._auth.is_secret(request.match_info.get("secret", "")):
                return None
            return "the path does not end in the server's --carrier-secret"
        signature = request.headers.get("X-Twilio-Signature", "")
        if self._auth.is_signature(signature, base + request.raw_path, form):
            return None
        return (
            f"it is not signed for {base + self.path!r:.200}; "
            "check --twilio-auth-token and --public-url"
        )

    def _base_url(self, request: web.Request) -> str:
        """The headers need no trust: a signature covers them, and their sender gets the reply."""
        if self._auth.public_url:
            return self._auth.public_url.rstrip("/")
        is_secure = request.headers.get("X-Forwarded-Proto", request.scheme).startswith("https")
        if not (request.host.isascii() and request.host.isprintable()):
            raise ApiError("invalid_request", "the Host header is not a host")
        return f"{'https' if is_secure else 'http'}://{request.host}"


def _fields(text: str) -> list[tuple[str, str]]:
    try:
        return parse_qsl(text.encode(errors="replace").decode(), True, max_num_fields=_MAX_FIELDS)
    except ValueError:
        raise ApiError("invalid_request", f"there are more than {_MAX_FIELDS} fields") from None


def _reply(verb: Element) -> web.Response:
    """A carrier hangs up when it runs out of verbs, and so when the stream is closed."""
    response = Element("Response")
    response.append(verb)
    return web.Response(body=tostring(response, "UTF-8"), content_type="text/xml")
