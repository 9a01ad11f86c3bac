"""What a browser is given in place of a key. It opens a call, and controls only that call."""

import time
from contextvars import ContextVar

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ConfigDict, Field

from media_server.call.call import Call
from media_server.call.registry import Calls
from sayline_core.errors import ApiError
from signaling.auth.signing import Signer, Token
from signaling.calls.dialling import dial_fields
from signaling.calls.ice import IceServers
from signaling.http.bodies import parse_object, read_text, validate
from signaling.http.policy import Policy, policy_of

# The id of the token whose request is being handled. A call that opens meanwhile belongs to it.
_opener: ContextVar[str | None] = ContextVar("opener", default=None)


class TokenRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    expires_in: int = Field(default=600, ge=1, le=7200, description="In seconds.")


# The key, or else the token, by which a request was let in.
KEY = web.RequestKey("key", str)
TOKEN = web.RequestKey("token", Token)


class TokenScope:
    """Keeps each token to its own call."""

    def __init__(self, calls: Calls) -> None:
        self._calls: dict[str, Call] = {}
        calls.on_open.append(self._assign)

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
        allowed, is_dial = policy_of(request).token, await dial_fields(request)
        held = self._calls.get(token.id)
        if allowed == "own_call":
            if not held or held.id != request.match_info["id"]:
                raise ApiError("call_not_found", "this token has no such call; it may have ended")
        elif time.time() >= token.expires_at:  # but a call may outlast its token
            raise ApiError("token_expired", "this token has expired; get another")
        elif allowed == "open_call" and not is_dial:
            if held:  # after a change of network, the old call would keep its slot for a while
                held.end("replaced")
        elif allowed != "read" or request.method != "GET":
            raise ApiError("forbidden_for_token", "a token can only make a call; use a key")

    def _assign(self, call: Call) -> None:
        if id := _opener.get():
            if held := self._calls.get(id):  # two requests overlapped
                held.end("replaced")
            self._calls[id] = call
            call.on_end.append(lambda _: self._calls.pop(id))


def add_token_routes(routes: web.RouteTableDef, signer: Signer, ice: IceServers) -> None:
    @routes.post("/v1/tokens")
    @Policy(open_in_drain=True, takes=[TokenRequest], status=201)
    async def create(request: web.Request) -> web.Response:
        """Make a short-lived token, with which a browser can open one call at a time."""
        asked = validate(TokenRequest, parse_object(await read_text(request) or "{}"))
        expires_at = int(time.time()) + 1 + asked.expires_in
        token = signer.sign(b"", expires_at, request.get(KEY))  # withdrawing the key revokes it
        body = {"token": token, "expires_at": expires_at, "ice_servers": ice.issue()}
        return web.json_response(body, status=201, headers={"Cache-Control": "no-store"})
