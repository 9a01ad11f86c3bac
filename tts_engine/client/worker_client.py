"""Makes the requests of the worker protocol to one worker."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
from yarl import URL

from sayline_core.errors import EngineError, WorkerLost
from tts_engine.client.utterance import ANSWER_TIMEOUT_S, Connection, RemoteUtterance
from tts_engine.interface import NOT_READY, SpeechRequest, Status, Voices
from tts_engine.worker import protocol

# A refusal comes in a header, and may list every voice.
_MAX_HEADER = 32768


class WorkerClient:
    """`voices` is empty until `status` has succeeded once.

    The address is a Unix socket's path, or the URL of a worker or of a load balancer.
    A worker that is silent for `timeout_s` is given up on.
    """

    def __init__(
        self, address: Path | str, secret: str | None = None, *, timeout_s: float = 60.0
    ) -> None:
        self.address = address
        self.voices = Voices()
        self._timeout_s = timeout_s
        connector: aiohttp.BaseConnector
        if isinstance(address, Path):
            self._url = URL("http://worker")
            connector = aiohttp.UnixConnector(str(address), limit=0)
        else:
            self._url, connector = URL(address), aiohttp.TCPConnector(limit=0)
        headers = {protocol.VERSION_HEADER: protocol.VERSION}
        self._session = aiohttp.ClientSession(
            connector=connector,
            headers=headers | ({"Authorization": f"Bearer {secret}"} if secret else {}),
            timeout=aiohttp.ClientTimeout(min(timeout_s, ANSWER_TIMEOUT_S)),
            max_field_size=_MAX_HEADER,
        )

    @property
    def socket_path(self) -> Path:
        return Path(self.address)

    async def close(self) -> None:
        await self._session.close()

    async def status(self) -> Status:
        try:
            async with self._session.get(self._url / "status", allow_redirects=False) as response:
                if response.status != 200:
                    raise WorkerLost(str(_refusal(response.status, response.headers)))
                status = protocol.parse_status(await response.text(), response.headers)
        except (aiohttp.ClientError, TimeoutError, *protocol.MALFORMED) as error:
            raise WorkerLost(NOT_READY) from error
        self.voices = status.voices
        return status

    async def drain(self) -> None:
        """Have a local worker take no more utterances, and wait until it has none, or is gone."""
        with suppress(aiohttp.ClientError):
            async with self._session.post(self._url / "drain", timeout=aiohttp.ClientTimeout()):
                pass

    @asynccontextmanager
    async def speak(self, request: SpeechRequest) -> AsyncIterator[RemoteUtterance]:
        """Speaks on this worker alone, with no wait or retry, for those who measure it."""
        utterance = RemoteUtterance()
        async with utterance.connected(await self.connect(request)):
            yield utterance

    async def connect(self, request: SpeechRequest, *, wait: bool = False) -> Connection:
        """Takes a slot, or with `wait` a place in the line, or raises the worker's refusal."""
        query = {"request": protocol.dump_request(request)} | ({"wait": "1"} if wait else {})
        try:
            socket = await self._session.ws_connect(
                self._url / "speak",
                params=query,
                timeout=aiohttp.ClientWSTimeout(ws_close=1.0),
            )
        except aiohttp.WSServerHandshakeError as error:
            raise _refusal(error.status, error.headers or {}) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise WorkerLost(NOT_READY) from error
        return Connection(socket, request, self._timeout_s)


def _refusal(status: int, headers: Mapping[str, str]) -> EngineError:
    if status == 401:
        return WorkerLost("the speech engine wants another --worker-secret")
    try:
        return protocol.parse_error(headers[protocol.ERROR_HEADER])
    except protocol.MALFORMED:
        return WorkerLost(NOT_READY)  # A load balancer that has no worker left answers so.
