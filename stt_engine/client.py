"""What the two transcribers that are reached over HTTP have in common."""

import asyncio
from abc import ABC, abstractmethod

import aiohttp

from sayline_core.audio.pcm import Pcm
from sayline_core.errors import EngineError, InvalidRequest, Overloaded
from sayline_core.model_server import NotReady, connection_errors
from stt_engine.interface import SAMPLE_RATE, Busy, Refused, Transcription, TranscriptionError

# As a WAV file this is within OpenAI's 25 MB.
MAX_AUDIO_S = 600
# An answer may take this long, and twice the audio's length: enough for a large model on a CPU.
_TIMEOUT_S = 60.0
_ERRORS = {Overloaded: Busy, NotReady: Busy, InvalidRequest: Refused}


class HttpTranscriber(ABC):
    """A `Transcriber` that bounds how much is asked of it, and how long it is waited for."""

    # What errors call it.
    peer: str
    max_pending: int
    # Passages of files that are sent at once. A call's turn may have to wait for these.
    max_passages: int

    def __init__(self, http: aiohttp.ClientSession) -> None:
        self._http = http
        self._pending = 0
        self._passages = asyncio.Semaphore(self.max_passages)

    async def close(self) -> None:
        await self._http.close()

    async def transcribe(self, pcm: Pcm, language: str | None = None) -> str:
        if len(pcm) / SAMPLE_RATE > MAX_AUDIO_S:
            raise TranscriptionError(f"at most {MAX_AUDIO_S} s can be transcribed at once")
        if not len(pcm):
            return ""
        if self._pending >= self.max_pending:
            raise Busy(f"{self.peer} is too busy")
        self._pending += 1
        try:
            return (await self._ask_with_timeout(pcm, language, None)).text.strip()
        finally:
            self._pending -= 1

    async def read(self, pcm: Pcm, language: str | None, prompt: str) -> Transcription:
        async with self._passages:
            return await self._ask_with_timeout(pcm, language, prompt)

    async def _ask_with_timeout(
        self, pcm: Pcm, language: str | None, prompt: str | None
    ) -> Transcription:
        try:
            with connection_errors(self.peer):
                async with asyncio.timeout(_TIMEOUT_S + 2 * len(pcm) / SAMPLE_RATE):
                    return await self._ask(pcm, language and base_language(language), prompt)
        except EngineError as error:
            kind = _ERRORS.get(type(error), TranscriptionError)
            raise kind(str(error)) from None  # its cause names the address

    @abstractmethod
    async def _ask(self, pcm: Pcm, language: str | None, prompt: str | None) -> Transcription:
        """A call's turn has no prompt, and a file's passage at least an empty one."""


def base_language(code: str) -> str:
    """Whisper knows no regions: "pt-BR" is "pt"."""
    return code.replace("_", "-").partition("-")[0].lower()
