"""Who may use the server: API keys, and which web pages may call it."""

import hmac
import re
import time
from collections.abc import Sequence
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from sayline_core.errors import ApiError
from signaling.auth.rate_limits import Rates
from signaling.auth.tokens import KEY, TOKEN, Tokens
from signaling.http.connections import is_relayed
from signaling.http.policy import policy_of

_EXPOSED_HEADERS = (
    "Location, Retry-After, X-Should-Retry, X-Request-ID, X-Generation-Time, "
    "X-Sample-Rate, X-Channels, X-Bit-Depth"
)
# A browser cannot give a WebSocket headers, so it offers the key as a subprotocol. Ours is
# percent-encoded, as few characters are allowed there.
_KEY_PROTOCOL = re.compile(
    r"(?:^|,)\s*(?:openai-insecure-api-key\.([^,\s]+)|sayline-key\.([^,\s]+))"
)


def bearer(request: web.Request) -> str:
    """The key that a request offers. Empty if it has none."""
    scheme, _, key = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return key.strip()
    offered = _KEY_PROTOCOL.search(",".join(request.headers.getall("Sec-WebSocket-Protocol", [])))
    return (offered[1] or unquote(offered[2])) if offered else ""


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


class Access:
    def __init__(
        self, api_keys: Sequence[str], origins: Sequence[str], rates: Rates, *, local_only: bool
    ) -> None:
        self.api_keys = api_keys
        self.tokens = Tokens(api_keys)
        # Pages that may call a server without keys, besides its own and this machine's. "*" is any.
        self._origins = origins
        self._rates = rates
        # Without keys, refuse requests made under a public name: another site can point its own
        # name at 127.0.0.1, and would then count as the server's own page.
        self._local_only = local_only

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        auth = policy_of(request).auth
        if auth != "public":
            self._check_site(request)
            if request.method == "OPTIONS":
                return _preflight(request)
            if auth == "key":
                self._check_key_or_token(request)
        return await handler(request)

    async def add_cors_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        """Runs for every reply, so that a page can read errors too."""
        response.headers.add("Vary", "Origin")
        origin = request.headers.get("Origin")
        if origin and origin.isascii() and self._allows(origin, request):
            response.headers["Access-Control-Allow-Origin"] = origin
            response.headers["Access-Control-Expose-Headers"] = _EXPOSED_HEADERS

    def _allows(self, origin: str, request: web.Request) -> bool:
        # A browser never adds a bearer key by itself, so with keys any page may try.
        if self.api_keys or origin in self._origins or "*" in self._origins:
            return True
        return origin.partition("://")[2] == request.host or is_loopback(_hostname(origin))

    def _check_site(self, request: web.Request) -> None:
        origin = _asking_page(request)
        if origin and not self._allows(origin, request):
            problem = "pages from this origin may not use the server; see --cors-origin"
            raise ApiError("forbidden_origin", problem)
        if (
            self._local_only
            and not self.api_keys
            and not is_loopback(_hostname(f"//{request.host}"))
        ):
            problem = "the server answers only as localhost unless it has --api-key or --no-auth"
            raise ApiError("forbidden_origin", problem)

    def check_key(self, request: web.Request) -> None:
        given = bearer(request).encode(errors="replace")
        matches = [hmac.compare_digest(given, known.encode()) for known in self.api_keys]
        if not matches:
            return
        if not any(matches):
            raise ApiError("invalid_api_key", "send a valid key as 'Authorization: Bearer KEY'")
        request[KEY] = self.api_keys[index := matches.index(True)]
        if not is_relayed(request):
            self._rates.count_key(index, time.time())

    def _check_key_or_token(self, request: web.Request) -> None:
        """What a token may do is for `tokens.TokenScope` to say, in the process that has its
        call."""
        if token := self.tokens.read(bearer(request)):
            request[TOKEN] = token
            self._rates.count_token(token.id, time.time())
        else:
            self.check_key(request)


def _asking_page(request: web.Request) -> str | None:
    """The origin of the page that made a request, if one did. "null" if it does not say."""
    if origin := request.headers.get("Origin"):
        return origin
    # An <audio> tag or a link sends no Origin, and a GET is enough to make the server speak.
    site = request.headers.get("Sec-Fetch-Site")
    if site in ("same-origin", "none"):
        return None
    if referrer := request.headers.get("Referer"):
        return "/".join(referrer.split("/")[:3])
    return "null" if site else None


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _preflight(request: web.Request) -> web.Response:
    # Clients add headers of their own, such as the X-Stainless-* of OpenAI's SDK. None does harm.
    asked = request.headers.get("Access-Control-Request-Headers", "")
    allowed = asked if asked and asked.isascii() else "Authorization, Content-Type, If-Match"
    return web.Response(
        headers={
            "Access-Control-Allow-Methods": "GET, POST, PATCH, DELETE",
            "Access-Control-Allow-Headers": allowed,
            "Access-Control-Max-Age": "600",
            "Accept-Post": "application/sdp, application/json",
            "Vary": "Access-Control-Request-Headers",
        }
    )
