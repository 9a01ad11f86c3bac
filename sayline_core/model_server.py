"""HTTP to one model server: JSON in, and JSON, server-sent events or bytes out.

Callers get to read these errors, so none names the server's address or credentials.
"""

import asyncio
import base64
import json
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from typing import Any, TypeVar
from urllib.parse import unquote

import aiohttp
from aiohttp.http import HttpProcessingError

from sayline_core.errors import EngineError, ModelError, Overloaded, Unavailable
from sayline_core.urls import split_http_url

Json = dict[str, Any]
_T = TypeVar("_T")

# SGLang repeats the whole output in each event, at about 30 bytes a token.
_MAX_MESSAGE = 2**20
_CONNECT_TIMEOUT_S = 5.0
_REPLY_TIMEOUT_S = 10.0
_LOADING_TIMEOUT_S = 120.0
_ASK_AGAIN_S = 0.25


class KeyRefused(Unavailable):
    """Status 401 or 403."""


class NotReady(Unavailable):
    """Status 503."""


class Lost(Unavailable):
    """The connection was made, and broke."""


class Endpoint:
    """Enter it on the event loop that will use it."""

    # What errors call the server, and how the options that name it begin.
    peer = "the inference server"
    option = "--runner"

    def __init__(self, url: str, key: str | None) -> None:
        parts = split_http_url(url)
        if parts is None or parts.query or parts.fragment:
            raise ModelError(f"{self.option}-url must be of the form http://HOST:PORT[/PATH].")
        login, _, host = parts.netloc.rpartition("@")
        self.url = f"{parts.scheme}://{host}{self._root(parts.path.rstrip('/'))}"

        if key:
            scheme, self._secret = "Bearer", key.strip()
        else:
            scheme, self._secret = "Basic", base64.b64encode(unquote(login).encode()).decode()
        if not (self._secret.isascii() and self._secret.isprintable()):
            raise ModelError(f"{self.option}-key must be one line of ASCII.")
        self._headers = {"Authorization": f"{scheme} {self._secret}"} if self._secret else {}

    async def __aenter__(self) -> "Endpoint":
        self._http = aiohttp.ClientSession(
            connector=self._connector(),
            headers=self._headers,
            skip_auto_headers=["Accept-Encoding"],  # a proxy that compresses holds events back
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT_S),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    async def get(self, route: str) -> Any:
        timeout = aiohttp.ClientTimeout(total=_REPLY_TIMEOUT_S)
        async with self.request("GET", route, timeout=timeout) as response:
            return self._parse(await _body(response))

    async def post(self, route: str, body: Json, timeout_s: float) -> None:
        timeout = aiohttp.ClientTimeout(total=timeout_s)
        async with self.request("POST", route, json=body, timeout=timeout):
            pass

    @asynccontextmanager
    async def stream(self, route: str, body: Json) -> AsyncIterator[AsyncIterator[Json]]:
        """A reply's events, however long they take. The connection is open until this is left."""
        async with (
            self.request("POST", route, json=body) as response,
            aclosing(self._events(response)) as events,
        ):
            yield events

    @asynccontextmanager
    async def request(
        self, method: str, route: str, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A reply that reports success. Leaving before its end hangs up."""
        try:
            async with self._http.request(
                method, self.url + route, allow_redirects=False, **options
            ) as response:
                if response.status not in (200, 201, 204):
                    raise self._refusal(response.status, await _body(response))
                yield response
        except aiohttp.ClientSSLError as error:
            raise Unavailable(f"TLS with {self.peer} failed") from error
        except aiohttp.ClientConnectorError as error:
            raise Unavailable(f"{self.peer} cannot be reached") from error
        except TimeoutError as error:
            raise Unavailable(f"{self.peer} did not answer in time") from error
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            raise Lost(f"the connection to {self.peer} was lost") from error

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

    async def _events(self, response: aiohttp.ClientResponse) -> AsyncGenerator[Json, None]:
        unfinished = b""
        async for chunk in response.content.iter_any():
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            for line in lines:
                if not line.startswith(b"data:"):
                    continue
                if line.endswith((b"[DONE]", b"[DONE]\r")):
                    return
                event = self._parse(line[5:])
                if error := event.get("error"):
                    status = error.get("code") if isinstance(error, dict) else None
                    raise self._refusal(status, line[5:])
                yield event
            if len(unfinished) > _MAX_MESSAGE:
                raise EngineError(f"{self.peer} sent an over-long line")

    def _root(self, path: str) -> str:
        """What routes are added to, from the path that was given."""
        return path.removesuffix("/v1")

    def _connector(self) -> aiohttp.TCPConnector:
        # Closing is how a request is aborted, so each has a connection of its own.
        return aiohttp.TCPConnector(limit=0, force_close=True)

    def _parse(self, data: bytes) -> Json:
        if (parsed := _as_object(data)) is None:
            raise EngineError(f"{self.peer} sent malformed JSON")
        return parsed

    def _refusal(self, status: object, body: bytes) -> EngineError:
        if status in (401, 403):
            return KeyRefused(f"{self.peer} refused access")
        complaint = _complaint(body)
        if self._secret:
            complaint = complaint.replace(self._secret, "***")
        said = f"{self.peer} answered {status or 'with an error'} ({complaint[:200]})"
        if status == 429:
            return Overloaded(said)
        if status == 503:
            return NotReady(said)
        return Unavailable(said) if status in (502, 504) else EngineError(said)


async def once_loaded(ask: Callable[[], Awaitable[_T]]) -> _T:
    """At start-up: ask until the server no longer says that it is loading, or full."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + _LOADING_TIMEOUT_S
    while True:
        try:
            return await ask()
        except (NotReady, Overloaded):
            if loop.time() >= deadline:
                raise
            await asyncio.sleep(_ASK_AGAIN_S)


async def _body(response: aiohttp.ClientResponse) -> bytes:
    body = b""
    while len(body) < _MAX_MESSAGE and (chunk := await response.content.readany()):
        body += chunk
    return body


def _as_object(data: bytes) -> Json | None:
    try:
        parsed = json.loads(data.decode())
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def error_fields(body: bytes) -> Json:
    """What an error's body says, from inside OpenAI's envelope or FastAPI's if it has one."""
    parsed = _as_object(body) or {}
    inner = parsed.get("error") or parsed.get("detail")
    return inner if isinstance(inner, dict) else {"message": inner} | parsed


def _complaint(body: bytes) -> str:
    """The message in an error's body, on one line. A proxy's may be plain text or HTML."""
    fields = error_fields(body)
    said = [str(fields[name]) for name in ("message", "Exception") if fields.get(name)]
    return " ".join((": ".join(said) or body.decode(errors="replace")).split())
