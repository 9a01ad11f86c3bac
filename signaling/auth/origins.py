"""Which web pages may call the server: CORS, and the defence against DNS rebinding."""

from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from sayline_core.errors import ApiError
from signaling.auth.access import Access, is_loopback
from signaling.http.policy import policy_of

_EXPOSED_HEADERS = (
    "Location, Retry-After, X-Should-Retry, X-Request-ID, X-Generation-Time, "
    "X-Sample-Rate, X-Channels, X-Bit-Depth"
)


class OriginGuard:
    def __init__(self, access: Access) -> None:
        self._access = access

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if policy_of(request).auth != "public":
            self._check_origin(request)
            self._check_host(request)
            if request.method == "OPTIONS":
                return _preflight(request)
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
        if self._access.api_keys or {origin, "*"}.intersection(self._access.origins):
            return True
        return origin.partition("://")[2] == request.host or is_loopback(_hostname(origin))

    def _check_origin(self, request: web.Request) -> None:
        origin = _origin_of(request)
        if origin and not self._allows(origin, request):
            problem = "pages from this origin may not use the server; see --cors-origin"
            raise ApiError("forbidden_origin", problem)

    def _check_host(self, request: web.Request) -> None:
        """Another site can point its own name at 127.0.0.1, and would then be the same origin."""
        is_local_only = self._access.local_only and not self._access.api_keys
        if is_local_only and not is_loopback(_hostname(f"//{request.host}")):
            problem = "the server answers only as localhost unless it has --api-key or --no-auth"
            raise ApiError("forbidden_origin", problem)


def _origin_of(request: web.Request) -> str | None:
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
