"""A transcription server with OpenAI's API. No error names its address or its key."""

import asyncio
import io
import json
import re
import wave
from base64 import b64encode
from typing import Any
from urllib.parse import unquote, urlsplit

import aiohttp
import numpy as np

from sayline_core.audio.pcm import Pcm
from sayline_core.errors import ModelError
from stt_engine.client import HttpTranscriber
from stt_engine.interface import SAMPLE_RATE, Busy, Refused, Transcription, TranscriptionError

DEFAULT_MODEL = "whisper-1"

_ROUTE = "/audio/transcriptions"
_MAX_REPLY = 2**20
_CONNECT_TIMEOUT_S = 5.0
# Longer than most pauses in a call, so that a word seldom waits for a handshake.
_KEEP_ALIVE_S = 60.0
_LOADING_TIMEOUT_S = 120.0
_ASK_AGAIN_S = 1.0


class RemoteTranscriber(HttpTranscriber):
    """The URL may stop at the host or at the API's version, or go on to the route."""

    peer = "the transcription server"
    max_pending = 64
    max_passages = 4

    def __init__(self, url: str, key: str | None, model: str | None) -> None:
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        path = parts.path.rstrip("/")
        if not path.endswith(_ROUTE):
            path += _ROUTE if re.search(r"/v\d", path) else "/v1" + _ROUTE
        self._url = parts._replace(netloc=host, path=path).geturl()
        self.model = model or DEFAULT_MODEL
        self._secret = key or b64encode(unquote(login).encode()).decode()
        if not (self._secret.isascii() and self._secret.isprintable()):
            raise ModelError("--stt-key must be one line of ASCII.")
        authorization = f"{'Bearer' if key else 'Basic'} {self._secret}"
        super().__init__(
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(keepalive_timeout=_KEEP_ALIVE_S),
                headers={"Authorization": authorization} if self._secret else {},
                timeout=aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT_S),
            )
        )

    async def try_out(self, language: str | None) -> None:
        """Has it transcribe a moment's silence, which tests every option and warms its model."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _LOADING_TIMEOUT_S
        while True:
            try:
                await self.transcribe(np.zeros(SAMPLE_RATE // 2, np.int16), language)
                return
            except TranscriptionError as error:
                if not isinstance(error, Busy) or loop.time() > deadline:
                    raise ModelError(
                        f"Cannot transcribe: {error}. Check --stt-url, --stt-key and --stt-model."
                    ) from error
            await asyncio.sleep(_ASK_AGAIN_S)

    async def _ask(self, pcm: Pcm, language: str | None, prompt: str | None) -> Transcription:
        try:
            status, body = await self._post(pcm, language, prompt)
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
            # A server may close an idle connection just as it is used.
            status, body = await self._post(pcm, language, prompt)
        if status != 200:
            raise self._refusal(status, body)
        text = _fields(body).get("text")
        if not isinstance(text, str):
            raise TranscriptionError(f"{self.peer} sent no transcript")
        return Transcription(f" {text.strip()}".rstrip(), language)

    async def _post(self, pcm: Pcm, language: str | None, prompt: str | None) -> tuple[int, bytes]:
        form = aiohttp.FormData({"model": self.model, "response_format": "json"})
        if language:
            form.add_field("language", language)
        if prompt:
            form.add_field("prompt", prompt)
        form.add_field("file", _wav(pcm), filename="audio.wav", content_type="audio/wav")
        async with self._http.post(self._url, data=form, allow_redirects=False) as response:
            body = b""
            while len(body) < _MAX_REPLY and (chunk := await response.content.readany()):
                body += chunk
            return response.status, body

    def _refusal(self, status: int, body: bytes) -> TranscriptionError:
        if status in (401, 403):  # its reason may quote a part of the key
            return TranscriptionError(f"{self.peer} refused access")
        fields = _fields(body)
        error = fields.get("error") or fields.get("detail") or body.decode(errors="replace")
        details = error if isinstance(error, dict) else {}
        reason = str(details.get("message") or error)
        if self._secret:
            reason = reason.replace(self._secret, "***")
        passes = status in (429, 503) and details.get("code") != "insufficient_quota"
        kind = Busy if passes else Refused if status == 400 else TranscriptionError
        return kind(f"{self.peer} answered {status} ({' '.join(reason.split())[:200]})")


def _wav(pcm: Pcm) -> io.BytesIO:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, len(pcm), "NONE", ""))
        writer.writeframes(pcm.tobytes())
    file.seek(0)
    return file


def _fields(body: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(body))
    except (ValueError, TypeError, RecursionError):
        return {}
