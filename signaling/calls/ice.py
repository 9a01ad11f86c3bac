"""`/v1/ice`: the TURN servers that a caller may use, with credentials that soon expire."""

import hmac
import secrets
import time
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from signaling.http.policy import Policy

# The time in which a call must start. coturn does not end a relay when its credentials expire.
_LIFETIME_S = 3600


@dataclass(frozen=True)
class IceServers:
    """Shares a secret with coturn (`use-auth-secret`), and so never has to talk to it."""

    turn_urls: Sequence[str] = ()
    secret: str | None = field(default=None, repr=False)

    def issue(self) -> list[dict[str, Any]]:
        """The list for `RTCPeerConnection`. A browser refuses TURN without credentials."""
        if not (self.turn_urls and self.secret):
            return []
        # Each caller gets a unique name, so that coturn's `user-quota` counts them separately.
        username = f"{int(time.time()) + _LIFETIME_S}:{secrets.token_hex(8)}"
        credential = b64encode(hmac.digest(self.secret.encode(), username.encode(), "sha1"))
        return [
            {"urls": list(self.turn_urls), "username": username, "credential": credential.decode()}
        ]


def add_ice_routes(routes: web.RouteTableDef, ice: IceServers) -> None:
    @routes.get("/v1/ice")
    @Policy(token="read", open_in_drain=True)
    async def servers(_: web.Request) -> web.Response:
        """Give the TURN servers for one call, with fresh credentials."""
        headers = {"Cache-Control": "no-store"}
        return web.json_response({"ice_servers": ice.issue()}, headers=headers)
