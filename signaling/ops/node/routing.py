"""Which process of the node is to answer each request."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from media_server.call.registry import NodeId
from sayline_core.errors import ApiError
from sayline_core.shared_counters import CALLS, SEEN_AT_MS
from sayline_core.tasks import background
from signaling.auth.tokens import TOKEN
from signaling.calls.dialling import dial_fields
from signaling.http.bodies import JSON, read_bytes
from signaling.http.connections import is_relayed
from signaling.http.policy import Merge, policy_of
from signaling.http.websockets import is_websocket
from signaling.ops.node.siblings import ERROR_HEADER, Siblings, Unreachable

_CALL_ID = re.compile(r"call_([a-z0-9-]+)_([0-9]{1,3})_[0-9a-f]+")
_HEARTBEAT_S = 0.25
# A process that has not been seen for this long is given no new calls, and left out of lists.
_GONE_MS = 3000


class Routing:
    def __init__(self, home: NodeId, sockets: Sequence[Path]) -> None:
        self._node = home.node
        self._counters = home.counters
        self._siblings = Siblings(sockets)
        self._all = range(home.counters.rows)

    def add_to(self, app: web.Application) -> None:
        app.middlewares.append(self._route)
        app.on_response_prepare.append(_copy_error_to_header)
        app.cleanup_ctx.append(self._running)

    @web.middleware
    async def _route(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if is_relayed(request):
            return await handler(request)
        if (owner := await self._owner(request)) is not None:
            return await self._send(owner, request, handler)
        if TOKEN in request:
            return await handler(request)
        policy = policy_of(request)
        if policy.process == "least_busy":
            with suppress(Unreachable):
                return await self._send(self._least_busy(), request, handler)
        elif policy.process == "all" and is_websocket(request):
            return await self._siblings.join(self._all, request)
        elif policy.process == "search":
            return await self._search(request, handler)
        elif policy.merge:
            return await self._gather(policy.merge, request, handler)
        return await handler(request)

    async def _owner(self, request: web.Request) -> int | None:
        """The only process that can answer the request, or None if any can."""
        for part in (*request.path.split("/"), request.query.get("call_id", "")):
            if (named := _CALL_ID.fullmatch(part)) and named[1] == self._node:
                return int(named[2]) if int(named[2]) in self._all else None
        if TOKEN in request and policy_of(request).token == "open_call":
            # A token always goes to the same process, or it could have a call in each.
            return int(request[TOKEN].id, 16) % len(self._all)
        return 0 if await dial_fields(request) else None

    def _is_alive(self, index: int) -> bool:
        return _now_ms() - self._counters.column(SEEN_AT_MS)[index] < _GONE_MS

    def _least_busy(self) -> int:
        calls, mine = self._counters.column(CALLS), self._counters.row
        alive = [index for index in self._all if index == mine or self._is_alive(index)]
        return min(alive, key=lambda index: (calls[index], index != mine))

    async def _send(self, index: int, request: web.Request, handler: Handler) -> web.StreamResponse:
        if index == self._counters.row:
            return await handler(request)
        if is_websocket(request):
            return await self._siblings.join([index], request)
        return await self._siblings.ask(index, request)

    async def _ask_others(self, request: web.Request) -> list[web.Response | None]:
        """Each process's reply, with None for this one and for any that is down or refuses."""
        await read_bytes(request)  # once, as the requests below cannot all wait for it

        async def ask(index: int) -> web.Response | None:
            if index != self._counters.row and self._is_alive(index):
                with suppress(ApiError):
                    reply = await self._siblings.ask(index, request)
                    return reply if reply.status == 200 else None
            return None

        return await asyncio.gather(*map(ask, self._all))

    async def _gather(self, merge: Merge, request: web.Request, handler: Handler) -> web.Response:
        own = await handler(request)
        assert isinstance(own, web.Response)
        replies = await self._ask_others(request)
        replies[self._counters.row] = own
        texts = ["" if reply is None else reply.text or "" for reply in replies]
        own.body = (await asyncio.to_thread(merge, texts)).encode()
        return own

    async def _search(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """A client may choose a request's id, so that cannot name its process."""
        try:
            return await handler(request)
        except ApiError as error:
            if error.code == "request_not_found":
                for reply in await self._ask_others(request):
                    if reply is not None:
                        return reply
            raise

    async def _running(self, _: web.Application) -> AsyncIterator[None]:
        async def send_heartbeats() -> None:
            while True:
                self._counters.set(SEEN_AT_MS, _now_ms())
                await asyncio.sleep(_HEARTBEAT_S)

        async with background(send_heartbeats(), "heartbeat"):
            yield
        await self._siblings.close()


async def _copy_error_to_header(request: web.Request, response: web.StreamResponse) -> None:
    if not (isinstance(response, web.Response) and response.content_type == JSON):
        return
    if is_relayed(request) and is_websocket(request):
        response.headers[ERROR_HEADER] = (response.text or "")[:4096]


def _now_ms() -> int:
    return round(time.monotonic() * 1000)
