"""Gives each request an id, a log line and a count."""

import logging
import re
import secrets
import time
from dataclasses import dataclass, field

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, Counter, Histogram

from media_server.call.metrics import WAIT_BUCKETS
from media_server.call.registry import Calls
from sayline_core.logs.ids import LOG_IDS, add_log_ids
from signaling.http.connections import is_relayed
from signaling.http.policy import policy_of

logger = logging.getLogger(__name__)

_HEADER = "X-Request-ID"
_USABLE_ID = re.compile(r"[A-Za-z0-9_.:@+=-]{1,128}")
_CALL_ID = re.compile(r"call_[a-z0-9_-]{1,128}")
# nginx's status for a client that left before there was a reply.
_ABANDONED = 499


@dataclass
class _Exchange:
    id: str
    began: float = field(default_factory=time.monotonic)
    # None until the reply has begun.
    status: int | None = None


class RequestLog:
    """Names a request by its route, since a path or a query may hold text or a secret."""

    def __init__(self, calls: Calls, registry: CollectorRegistry) -> None:
        self._calls = calls
        self._requests = Counter(
            "sayline_http_requests",
            "Requests that were answered",
            ["method", "route", "status"],
            registry=registry,
        )
        self._waits = Histogram(
            "sayline_http_response_seconds",
            "From a request to the headers of its reply, if that was a success",
            ["route"],
            buckets=WAIT_BUCKETS,
            registry=registry,
        )

    def attach(self, app: web.Application) -> None:
        app.middlewares.insert(0, self._middleware)
        app.on_response_prepare.append(self._note_reply)
        self._calls.on_open.append(lambda call: _note_call(call.id))

    @web.middleware
    async def _middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        given = request.headers.get(_HEADER, "")
        exchange = _Exchange(
            given if _USABLE_ID.fullmatch(given) else f"req_{secrets.token_hex(12)}"
        )
        request[_EXCHANGE] = exchange
        LOG_IDS.set({"request_id": exchange.id})
        if _CALL_ID.fullmatch(named := request.match_info.get("id", "")):
            add_log_ids(call_id=named)
        try:
            response = await handler(request)
            exchange.id = response.headers.get(_HEADER, exchange.id)
            exchange.status = exchange.status or response.status
            return response
        except web.HTTPException as reply:
            exchange.status = reply.status
            raise
        finally:
            self._note_end(request, exchange)

    async def _note_reply(self, request: web.Request, response: web.StreamResponse) -> None:
        if exchange := request.get(_EXCHANGE):
            # A speech request has its own id, by which `/v1/requests` knows it.
            exchange.id = response.headers.setdefault(_HEADER, exchange.id)
            exchange.status = response.status
            add_log_ids(request_id=exchange.id)
            is_timed = not (is_relayed(request) or _is_unlogged(request, response.status))
            if is_timed and response.status < 400:
                self._waits.labels(_route(request)).observe(time.monotonic() - exchange.began)

    def _note_end(self, request: web.Request, exchange: _Exchange) -> None:
        if is_relayed(request):  # the process that accepted the request logs it
            return
        method = request.method if request.method in hdrs.METH_ALL else "other"
        route, status = _route(request), exchange.status or _ABANDONED
        self._requests.labels(method, route, status).inc()
        if not _is_unlogged(request, status):
            ms = round((time.monotonic() - exchange.began) * 1000)
            figures = {"method": method, "route": route, "status": status, "duration_ms": ms}
            extra = {"request_id": exchange.id, "figures": figures}
            logger.info("%s %s %d in %d ms", method, route, status, ms, extra=extra)


_EXCHANGE = web.RequestKey("exchange", _Exchange)


def _note_call(call_id: str) -> None:
    """Tags only a request's logs: a SIP call opens in a context that other calls share."""
    if "request_id" in LOG_IDS.get():
        add_log_ids(call_id=call_id)


def _route(request: web.Request) -> str:
    resource = request.match_info.route.resource
    return resource.canonical if resource else "other"


def _is_unlogged(request: web.Request, status: int) -> bool:
    log = policy_of(request).log
    return log == "none" or (log == "failures" and status < 400)
