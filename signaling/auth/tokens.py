"""What a browser is given in place of a key. It opens a call, and controls only that call."""

import secrets
import time
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ConfigDict, Field

from media_server.call.call import Call
from media_server.call.registry import Calls
from sayline_core.errors import ApiError
from signaling.auth.signing import Signer
from signaling.calls.ice import IceServers
from signaling.calls.openings import dials, opens_call
from signaling.http.bodies import parse_object, read_text, validate

_PREFIX = "sl_"
_READABLE = ("/v1/agent", "/v1/voices", "/v1/ice")
# The token whose request is being handled, for a call that it opens to be known by.
_opener: ContextVar[str | None] = ContextVar("opener", default=None)


class TokenRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    expires_in: int = Field(default=600, ge=1, le=7200, description="In seconds.")


@dataclass(frozen=True)
class Token:
    id: str
    expires_at: int


# The key, or else the token, by which a request was let in.
KEY = web.RequestKey("key", str)
TOKEN = web.RequestKey("token", Token)


class Tokens:
    def __init__(self, api_keys: Sequence[str]) -> None:
        self._signer = Signer(api_keys, "browser token")

    def issue(self, key: str, expires_at: int) -> str:
        """It lasts no longer than `key` does."""
        return _PREFIX + self._signer.sign(secrets.token_bytes(12), expires_at, key)

    def read(self, text: str) -> Token | None:
        signed = text.startswith(_PREFIX) and self._signer.open(text.removeprefix(_PREFIX))
        return Token(signed.payload.hex(), signed.expires_at) if signed else None


class TokenScope:
    """Keeps each token to its own call."""

    def __init__(self, calls: Calls) -> None:
        self._calls: dict[str, Call] = {}
        calls.on_open.append(self._note)

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if token := request.get(TOKEN):
            await self._check(token, request)
        undo = _opener.set(token.id if token else None)
        try:
            return await handler(request)
        finally:
            _opener.reset(undo)

    async def _check(self, token: Token, request: web.Request) -> None:
        opens = opens_call(request) and not await dials(request)
        held, resource = self._calls.get(token.id), request.match_info.route.resource
        if resource and resource.canonical.startswith("/v1/calls/{id}"):
            if not held or held.id != request.match_info["id"]:
                raise ApiError("call_not_found", "this token has no such call; it may have ended")
        elif time.time() >= token.expires_at:  # but a call may outlast its token
            raise ApiError("token_expired", "this token has expired; get another")
        elif opens:
            if held:  # after a change of network, it would hold its slot until it timed out
                held.end("replaced")
        elif request.method != "GET" or request.path not in _READABLE:
            raise ApiError("forbidden_for_token", "a token can only make a call; use a key")

    def _note(self, call: Call) -> None:
        if id := _opener.get():
            if held := self._calls.get(id):  # two requests overlapped
                held.end("replaced")
            self._calls[id] = call
            call.on_end.append(lambda _: self._calls.pop(id))


def token_routes(tokens: Tokens, ice: IceServers) -> web.RouteTableDef:
    routes = web.RouteTableDef()

    @routes.post("/v1/tokens")
    async def create(request: web.Request) -> web.Response:
        """Make a short-lived token, with which a browser can open one call at a time."""
        order = validate(TokenRequest, parse_object(await read_text(request) or "{}"))
        expires_at = int(time.time()) + 1 + order.expires_in
        token = tokens.issue(request.get(KEY, ""), expires_at)
        body = {"token": token, "expires_at": expires_at, "ice_servers": ice.issue()}
        return web.json_response(body, status=201, headers={"Cache-Control": "no-store"})

    return routes
