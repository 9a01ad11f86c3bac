"""The HTTP client for every model server: chat, transcription, speech and inference.

Callers may be shown its errors, so none names the server's address or credentials.
"""

import asyncio
import base64
import json
import random
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any, NoReturn, Self, TypeVar
from urllib.parse import parse_qsl, unquote

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from sayline_core.errors import EngineError, ModelError, Overloaded, Unavailable
from sayline_core.urls import split_http_url

Json = dict[str, Any]
_T = TypeVar("_T")

# SGLang repeats the whole output in each event, at about 30 bytes a token.
_MAX_MESSAGE_BYTES = 2**20
_CONNECT_TIMEOUT_S = 5.0
_REPLY_TIMEOUT_S = 10.0
_CLOSE_TIMEOUT_S = 1.0
# Longer than most pauses in a call, so that a request seldom waits for a handshake, and shorter
# than the idle timeout of a firewall.
_KEEP_ALIVE_S = 60.0
_LOADING_TIMEOUT_S = 120.0
_ASK_AGAIN_S = 0.25
# The pause before each retry. A caller is waiting, so none starts after the window has passed.
_RETRY_DELAYS_S = (0.25, 0.75)
_RETRY_WINDOW_S = 3.0
_MAX_COMPLAINT_CHARS = 4000
# The ends of a shorter key, such as "not-needed", would match ordinary words.
_MIN_KEY_CHARS = 16
# The routes of Azure's deployments have no version in their path.
_AZURE_DEPLOYMENT = "/openai/deployments/"


class KeyRefused(Unavailable):
    """Status 401 or 403."""


class NotReady(Unavailable):
    """Status 503."""


class Lost(Unavailable):
    """The connection was made, and broke."""


class Refusal(Exception):
    """The cause of an `EngineError` that the server reported itself. See `refusal_behind`."""

    def __init__(
        self, status: int | None, complaint: str, *, is_transient: bool, retry_after_s: float | None
    ) -> None:
        super().__init__(status)
        self.status = status
        # The server's message. It has no credentials in it, but it may quote the request.
        self.complaint = complaint
        self.is_transient = is_transient
        self.retry_after_s = retry_after_s


class Endpoint:
    """One server. Its URL may stop at the host or at the API's version, or go on to `route`.

    Enter or `open` it on the event loop that will use it.
    """

    # What errors call the server, and how the options that name it begin.
    peer: str
    option: str
    route: str
    version = "/v1"
    # Whether the URL may have a query, which is then sent with every request.
    takes_query = False

    def __init__(self, url: str, key: str | None) -> None:
        parts = split_http_url(url)
        if parts is None or ((parts.query or parts.fragment) and not self.takes_query):
            raise ModelError(f"{self.option}-url must be of the form http://HOST:PORT[/PATH].")
        login, _, host = parts.netloc.rpartition("@")
        path = parts.path.rstrip("/")
        self.url = f"{parts.scheme}://{host}{self._root(path)}"
        self.has_added_version = len(self._root(path)) > len(path)
        self._query = parts.query and f"?{parts.query}"

        if key:
            scheme, self._secret = "Bearer", key.strip()
        else:
            scheme, self._secret = "Basic", base64.b64encode(unquote(login).encode()).decode()
        if not (self._secret.isascii() and self._secret.isprintable()):
            raise ModelError(f"{self.option}-key must be one line of ASCII.")
        self._headers = {"Authorization": f"{scheme} {self._secret}"} if self._secret else {}
        # Azure takes only Entra's tokens, which are JWTs, as a deployment's bearer.
        if key and _AZURE_DEPLOYMENT in path and not self._secret.startswith("eyJ"):
            self._headers = {"api-key": self._secret}

    def open(self) -> aiohttp.ClientSession:
        """The caller must close the session that this returns."""
        self._http = aiohttp.ClientSession(
            connector=self._connector(),
            headers=self._headers,
            skip_auto_headers=["Accept-Encoding"],  # a proxy that compresses holds events back
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT_S),
        )
        return self._http

    async def __aenter__(self) -> Self:
        self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    async def get(self, route: str) -> Any:
        timeout = aiohttp.ClientTimeout(total=_REPLY_TIMEOUT_S)
        return self._parse(await self.fetch("GET", route, timeout=timeout))

    async def post(self, route: str, body: Json, timeout_s: float) -> None:
        timeout = aiohttp.ClientTimeout(total=timeout_s)
        async with self.request("POST", route, json=body, timeout=timeout):
            pass

    async def fetch(self, method: str, route: str, **options: Any) -> bytes:
        """The body of a reply that reports success. One that is too long is cut short."""
        async with self.request(method, route, **options) as response:
            return await read_body(response)

    @asynccontextmanager
    async def request(
        self, method: str, route: str, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A reply that reports success. Leaving before its end hangs up."""
        url = self.url + route + self._query
        with connection_errors(self.peer):
            async with self._http.request(
                method, url, allow_redirects=False, **options
            ) as response:
                if response.status not in (200, 201, 204):
                    self._raise_refusal(
                        response.status, await read_body(response), response.headers
                    )
                yield response

    async def events(self, response: aiohttp.ClientResponse) -> AsyncGenerator[Json | None, None]:
        """A reply's server-sent events, and then None if the server marks their end."""
        unfinished = b""
        async for chunk in response.content.iter_any():
            *lines, unfinished = (unfinished + chunk).replace(b"\r", b"\n").split(b"\n")
            for line in lines:
                if line.startswith(b"data:") and (data := line[5:].strip()):
                    if data == b"[DONE]":
                        yield None
                        return
                    yield self._event(data)
            if len(unfinished) > _MAX_MESSAGE_BYTES:
                raise EngineError(f"{self.peer} sent an over-long line")
        if unfinished.split() == [b"data:", b"[DONE]"]:
            yield None

    async def websocket(self, **query: str) -> aiohttp.ClientWebSocketResponse:
        """Connects to `route`. The caller must close the socket."""
        url = URL(self.url + self.route + self._query).update_query(query)
        timeout = aiohttp.ClientWSTimeout(ws_close=_CLOSE_TIMEOUT_S)
        with connection_errors(self.peer):
            try:
                async with asyncio.timeout(_REPLY_TIMEOUT_S):
                    return await self._http.ws_connect(
                        url, timeout=timeout, max_msg_size=_MAX_MESSAGE_BYTES
                    )
            except aiohttp.WSServerHandshakeError as error:
                self._raise_refusal(error.status, b"no WebSocket", error.headers or {})

    async def socket_events(self, socket: aiohttp.ClientWebSocketResponse) -> AsyncIterator[Json]:
        """Raises the errors that events report, and `Lost` when the socket closes."""
        async for message in socket:
            if message.type is aiohttp.WSMsgType.TEXT:
                yield self._event(message.data.encode())
        raise Lost(f"the connection to {self.peer} was lost")

    @contextmanager
    def advising(self, problem: str, advice: str) -> Iterator[None]:
        """At start-up: turn a failure into a `ModelError` that says what to do."""
        try:
            yield
        except KeyRefused as error:
            raise ModelError(f"{problem}: {error}. Give its key as {self.option}-key.") from error
        except NotReady as error:
            raise ModelError(f"{problem}: {error}. Try again once it has loaded.") from error
        except EngineError as error:
            raise ModelError(f"{problem}: {error}. {advice}") from error

    def _root(self, path: str) -> str:
        """The path that routes are added to, from the path that was given."""
        if path.endswith(self.route) or re.search(r"/v\d", path) or _AZURE_DEPLOYMENT in path:
            return path.removesuffix(self.route)
        return path + self.version

    def _connector(self) -> aiohttp.TCPConnector:
        return aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S)

    def _event(self, data: bytes) -> Json:
        """Raises the error that the event reports, if it reports one."""
        event = self._parse(data)
        if (error := event.get("error")) or event.get("object") == "error":
            code = (error if isinstance(error, dict) else event).get("code")
            self._raise_refusal(code if isinstance(code, int) else None, data, {})
        return event

    def _parse(self, data: bytes) -> Json:
        if (parsed := json_object(data)) is None:
            raise EngineError(f"{self.peer} sent malformed JSON")
        return parsed

    def _raise_refusal(
        self, status: int | None, body: bytes, headers: Mapping[str, str]
    ) -> NoReturn:
        is_transient = status in (408, 409, 429) or 500 <= (status or 0) < 600
        raise self._refusal(status, body) from Refusal(
            status,
            self._without_secrets(_complaint(body)),
            is_transient=is_transient and not _is_unpaid(body),
            retry_after_s=_retry_after_s(headers),
        )

    def _without_secrets(self, complaint: str) -> str:
        # A long value in the query may be a key too.
        values = [value for _, value in parse_qsl(self._query[1:]) if len(value) >= _MIN_KEY_CHARS]
        for secret in filter(None, [self._secret, *values]):
            complaint = complaint.replace(secret, "***")
        # A server may quote the start or the end of a key, or mask its middle.
        ends = (self._secret[:8], self._secret[-4:]) if len(self._secret) >= _MIN_KEY_CHARS else ()
        words = complaint[:_MAX_COMPLAINT_CHARS].split()
        return " ".join("***" if any(map(word.count, ("**", *ends))) else word for word in words)

    def _refusal(self, status: int | None, body: bytes) -> EngineError:
        if status in (401, 403):
            # The body is left out, since it may quote a part of the key.
            return KeyRefused(f"{self.peer} refused access")
        complaint = self._without_secrets(_complaint(body))
        said = f"{self.peer} answered {status or 'with an error'} ({complaint[:200]})"
        if status == 429:
            return Unavailable(said) if _is_unpaid(body) else Overloaded(said)
        if status == 503:
            return NotReady(said)
        return Unavailable(said) if status in (502, 504) else EngineError(said)


@contextmanager
def connection_errors(peer: str) -> Iterator[None]:
    """Replaces aiohttp's errors, whose messages may hold the address, and with it a password."""
    try:
        yield
    except aiohttp.ClientSSLError as error:
        raise Unavailable(f"TLS with {peer} failed") from error
    except aiohttp.ClientConnectorError as error:
        raise Unavailable(f"{peer} cannot be reached") from error
    except TimeoutError as error:
        raise Unavailable(f"{peer} did not answer in time") from error
    except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
        raise Lost(f"the connection to {peer} was lost") from error


def refusal_behind(error: EngineError) -> Refusal | None:
    return error.__cause__ if isinstance(error.__cause__, Refusal) else None


async def retrying(ask: Callable[[], Awaitable[_T]]) -> _T:
    """Asks again after a lost connection or a transient refusal, while a caller can still wait.

    `ask` must return as soon as anything has come that cannot be taken back.
    """
    loop = asyncio.get_running_loop()
    deadline = loop.time() + _RETRY_WINDOW_S
    for attempt, usual_s in enumerate(_RETRY_DELAYS_S):
        try:
            return await ask()
        except EngineError as error:
            # The jitter keeps calls that were refused together from coming back together.
            delay_s = usual_s * random.uniform(0.75, 1.25)
            if (refusal := refusal_behind(error)) and refusal.is_transient:
                delay_s = max(delay_s, refusal.retry_after_s or 0)
            elif not isinstance(error, Lost):
                raise
            elif attempt == 0:  # a server may close an idle connection just as it is used
                delay_s = 0
            if loop.time() + delay_s > deadline:
                raise
        await asyncio.sleep(delay_s)
    return await ask()


async def once_loaded(
    ask: Callable[[], Awaitable[_T]], busy: tuple[type[Exception], ...] = (NotReady, Overloaded)
) -> _T:
    """At start-up: ask until the server no longer says that it is loading, or full."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + _LOADING_TIMEOUT_S
    while True:
        try:
            return await ask()
        except busy:
            if loop.time() >= deadline:
                raise
            await asyncio.sleep(_ASK_AGAIN_S)


async def read_body(response: aiohttp.ClientResponse) -> bytes:
    body = b""
    while len(body) < _MAX_MESSAGE_BYTES and (chunk := await response.content.readany()):
        body += chunk
    return body


def json_object(data: bytes) -> Json | None:
    try:
        parsed = json.loads(data.decode())
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def error_fields(body: bytes) -> Json:
    """What an error's body says, from inside OpenAI's envelope or FastAPI's if it has one."""
    parsed = json_object(body) or {}
    inner = parsed.get("error") or parsed.get("detail")
    return inner if isinstance(inner, dict) else {"message": inner} | parsed


def _is_unpaid(body: bytes) -> bool:
    """Waiting does not help an account that has run out of credit."""
    fields = error_fields(body)
    return "insufficient_quota" in (fields.get("code"), fields.get("type"))


def _retry_after_s(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["Retry-After-Ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["Retry-After"])
    with suppress(KeyError, ValueError, OverflowError):
        return parsedate_to_datetime(headers["Retry-After"]).timestamp() - time.time()
    return None


def _complaint(body: bytes) -> str:
    """The message in an error's body, on one line. A proxy's may be plain text or HTML."""
    fields = error_fields(body)
    said = [str(fields[name]) for name in ("message", "Exception") if fields.get(name)]
    # JSON can spell half of a surrogate pair, which could not be sent on.
    text = (": ".join(said).encode(errors="replace") or body).decode(errors="replace")
    return " ".join(text.split())
