"""HTTP to one inference server: JSON in, and JSON or server-sent events out.

Callers get to read these errors, so none names the server's address or credentials.
"""

import base64
import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any
from urllib.parse import unquote

import aiohttp
from aiohttp.http import HttpProcessingError

from tts_engine.interface import ModelError, Overloaded, SpeechError, Unavailable
from tts_engine.runners.urls import split_http_url

Json = dict[str, Any]

# SGLang repeats the whole output in each event, at about 30 bytes a token.
_LONGEST_MESSAGE = 2**20
_CONNECT_TIMEOUT_S = 5.0
_REPLY_TIMEOUT_S = 10.0


class KeyRefused(Unavailable):
    """Status 401 or 403."""


class NotReady(Unavailable):
    """Status 503."""


class Endpoint:
    """Enter it on the event loop that will use it."""

    def __init__(self, url: str, key: str | None) -> None:
        parts = split_http_url(url)
        if parts is None or parts.query or parts.fragment:
            raise ModelError("--runner-url must be of the form http://HOST:PORT[/PATH].")
        login, _, host = parts.netloc.rpartition("@")
        self.url = f"{parts.scheme}://{host}{parts.path.rstrip('/').removesuffix('/v1')}"

        if key:
            scheme, self._secret = "Bearer", key.strip()
        else:
            scheme, self._secret = "Basic", base64.b64encode(unquote(login).encode()).decode()
        if not (self._secret.isascii() and self._secret.isprintable()):
            raise ModelError("--runner-key must be one line of ASCII.")
        self._headers = {"Authorization": f"{scheme} {self._secret}"} if self._secret else {}

    async def __aenter__(self) -> "Endpoint":
        self._http = aiohttp.ClientSession(
            # Closing is how a request is aborted, so each has a connection of its own.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            headers=self._headers,
            skip_auto_headers=["Accept-Encoding"],  # a proxy that compresses holds events back
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT_S),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    async def get(self, route: str) -> Any:
        timeout = aiohttp.ClientTimeout(total=_REPLY_TIMEOUT_S)
        async with self._request("GET", route, timeout=timeout) as response:
            return _parse(await _body(response))

    async def post(self, route: str, body: Json, timeout_s: float) -> None:
        timeout = aiohttp.ClientTimeout(total=timeout_s)
        async with self._request("POST", route, json=body, timeout=timeout):
            pass

    @asynccontextmanager
    async def stream(self, route: str, body: Json) -> AsyncIterator[AsyncIterator[Json]]:
        """A reply's events, however long they take. The connection is open until this is left."""
        async with (
            self._request("POST", route, json=body) as response,
            aclosing(self._events(response)) as events,
        ):
            yield events

    @asynccontextmanager
    async def _request(
        self, method: str, route: str, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self._http.request(
                method, self.url + route, allow_redirects=False, **options
            ) as response:
                if response.status != 200:
                    raise self._refusal(response.status, _complaint(await _body(response)))
                yield response
        except aiohttp.ClientSSLError as error:
            raise Unavailable("TLS with the inference server failed") from error
        except aiohttp.ClientConnectorError as error:
            raise Unavailable("the inference server cannot be reached") from error
        except TimeoutError as error:
            raise Unavailable("the inference server did not answer in time") from error
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            raise Unavailable("the connection to the inference server was lost") from error

    async def _events(self, response: aiohttp.ClientResponse) -> AsyncGenerator[Json, None]:
        unfinished = b""
        async for chunk in response.content.iter_any():
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            for line in lines:
                if not line.startswith(b"data:"):
                    continue
                if line.endswith((b"[DONE]", b"[DONE]\r")):
                    return
                event = _parse(line[5:])
                if error := event.get("error"):
                    status = error.get("code") if isinstance(error, dict) else None
                    raise self._refusal(status, _complaint(line[5:]))
                yield event
            if len(unfinished) > _LONGEST_MESSAGE:
                raise SpeechError("the inference server sent an over-long line")

    def _refusal(self, status: object, complaint: str) -> SpeechError:
        if status in (401, 403):
            return KeyRefused("the inference server refused access")
        if self._secret:
            complaint = complaint.replace(self._secret, "***")
        said = f"the inference server answered {status or 'with an error'} ({complaint[:200]})"
        if status == 429:
            return Overloaded(said)
        if status == 503:
            return NotReady(said)
        return Unavailable(said) if status in (502, 504) else SpeechError(said)


async def _body(response: aiohttp.ClientResponse) -> bytes:
    body = b""
    while len(body) < _LONGEST_MESSAGE and (chunk := await response.content.readany()):
        body += chunk
    return body


def _parse(data: bytes) -> Json:
    try:
        parsed = json.loads(data.decode())
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise SpeechError("the inference server sent malformed JSON")
    return parsed


def _complaint(body: bytes) -> str:
    """The message in an error's body, on one line. A proxy's may be plain text or HTML."""
    try:
        parsed = _parse(body)
        message = str(parsed.get("error", parsed)["message"])
    except (SpeechError, KeyError, TypeError):
        message = body.decode(errors="replace")
    return " ".join(message.split())
