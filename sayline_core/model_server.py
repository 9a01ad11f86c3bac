"""The HTTP client for every model server: chat, transcription, speech and inference.

Callers may be shown its errors, so none names the server's address or credentials.
"""

import asyncio
import base64
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Self, TypeVar
from urllib.parse import unquote

import aiohttp
from aiohttp.http import HttpProcessingError

from sayline_core.errors import EngineError, ModelError, Overloaded, Unavailable
from sayline_core.urls import split_http_url

Json = dict[str, Any]
_T = TypeVar("_T")

# SGLang repeats the whole output in each event, at about 30 bytes a token.
_MAX_MESSAGE_BYTES = 2**20
_CONNECT_TIMEOUT_S = 5.0
_REPLY_TIMEOUT_S = 10.0
# Longer than most pauses in a call, so that a request seldom waits for a handshake, and shorter
# than the idle timeout of a firewall.
_KEEP_ALIVE_S = 60.0
_LOADING_TIMEOUT_S = 120.0
_ASK_AGAIN_S = 0.25


class KeyRefused(Unavailable):
    """Status 401 or 403."""


class NotReady(Unavailable):
    """Status 503."""


class Lost(Unavailable):
    """The connection was made, and broke."""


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
        self.url = f"{parts.scheme}://{host}{self._root(parts.path.rstrip('/'))}"
        self._query = parts.query and f"?{parts.query}"

        if key:
            scheme, self._secret = "Bearer", key.strip()
        else:
            scheme, self._secret = "Basic", base64.b64encode(unquote(login).encode()).decode()
        if not (self._secret.isascii() and self._secret.isprintable()):
            raise ModelError(f"{self.option}-key must be one line of ASCII.")
        self._headers = {"Authorization": f"{scheme} {self._secret}"} if self._secret else {}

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
                    raise self._refusal(response.status, await read_body(response))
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
        if path.endswith(self.route) or re.search(r"/v\d", path):
            return path.removesuffix(self.route)
        return path + self.version

    def _connector(self) -> aiohttp.TCPConnector:
        return aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S)

    def _event(self, data: bytes) -> Json:
        """Raises the error that the event reports, if it reports one."""
        event = self._parse(data)
        if (error := event.get("error")) or event.get("object") == "error":
            code = (error if isinstance(error, dict) else event).get("code")
            raise self._refusal(code if isinstance(code, int) else None, data)
        return event

    def _parse(self, data: bytes) -> Json:
        if (parsed := json_object(data)) is None:
            raise EngineError(f"{self.peer} sent malformed JSON")
        return parsed

    def _refusal(self, status: int | None, body: bytes) -> EngineError:
        if status in (401, 403):
            # The body is left out, since it may quote a part of the key.
            return KeyRefused(f"{self.peer} refused access")
        complaint = _complaint(body)
        if self._secret:
            complaint = complaint.replace(self._secret, "***")
        said = f"{self.peer} answered {status or 'with an error'} ({complaint[:200]})"
        if status == 429:
            # Waiting does not help an account that has run out of credit.
            is_unpaid = error_fields(body).get("code") == "insufficient_quota"
            return Unavailable(said) if is_unpaid else Overloaded(said)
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


def _complaint(body: bytes) -> str:
    """The message in an error's body, on one line. A proxy's may be plain text or HTML."""
    fields = error_fields(body)
    said = [str(fields[name]) for name in ("message", "Exception") if fields.get(name)]
    return " ".join((": ".join(said) or body.decode(errors="replace")).split())
