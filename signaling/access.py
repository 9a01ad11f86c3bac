"""Who may use the server: API keys, and which web pages may call it."""

import hmac
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from media_server.errors import CallError


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


@dataclass(frozen=True)
class Access:
    api_keys: Sequence[str] = ()
    # Pages that may call a server without keys, besides its own and this machine's. "*" is any.
    origins: Sequence[str] = ()
    # Without keys, refuse requests made under a public name: another site can point its own name
    # at 127.0.0.1, and would then count as the server's own page.
    local_only: bool = True

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path.startswith("/v1/"):
            self._check_site(request)
            if request.method == "OPTIONS":
                return _preflight()
            self._check_key(request)
        return await handler(request)

    async def add_cors_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        """Runs for every reply, so that a page can read errors too."""
        response.headers.add("Vary", "Origin")
        origin = request.headers.get("Origin")
        if origin and origin.isascii() and self._allows(origin, request):
            response.headers["Access-Control-Allow-Origin"] = origin
            response.headers["Access-Control-Expose-Headers"] = "Location, Retry-After"

    def _allows(self, origin: str, request: web.Request) -> bool:
        # A browser never adds a bearer key by itself, so with keys any page may try.
        if self.api_keys or origin in self.origins or "*" in self.origins:
            return True
        return origin.partition("://")[2] == request.host or is_loopback(_hostname(origin))

    def _check_site(self, request: web.Request) -> None:
        origin = request.headers.get("Origin")
        if origin and not self._allows(origin, request):
            problem = "pages from this origin may not use the server; see --cors-origin"
            raise CallError("forbidden_origin", problem)
        if (
            self.local_only
            and not self.api_keys
            and not is_loopback(_hostname(f"//{request.host}"))
        ):
            problem = "the server answers only as localhost unless it has --api-key or --no-auth"
            raise CallError("forbidden_origin", problem)

    def _check_key(self, request: web.Request) -> None:
        if not self.api_keys:
            return
        scheme, _, key = request.headers.get("Authorization", "").partition(" ")
        given = key.strip().encode(errors="replace")
        matches = [hmac.compare_digest(given, known.encode()) for known in self.api_keys]
        if scheme.lower() != "bearer" or not any(matches):
            raise CallError("invalid_api_key", "send a valid key as 'Authorization: Bearer KEY'")


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _preflight() -> web.Response:
    return web.Response(
        headers={
            "Access-Control-Allow-Methods": "GET, POST, PATCH, DELETE",
            "Access-Control-Allow-Headers": "Authorization, Content-Type, If-Match",
            "Access-Control-Max-Age": "600",
            "Accept-Post": "application/sdp, application/json",
        }
    )
