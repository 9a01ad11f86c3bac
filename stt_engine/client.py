"""What the transcribers that are reached over HTTP have in common."""

import asyncio
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import aiohttp

from sayline_core.audio.pcm import Pcm
from sayline_core.errors import EngineError, InvalidRequest, Overloaded
from sayline_core.model_server import NotReady, connection_errors
from stt_engine.clips import ClipOptions, ClipTranscriber
from stt_engine.interface import SAMPLE_RATE, Busy, Refused, Transcription, TranscriptionError

# As a WAV file this is within OpenAI's 25 MB.
MAX_AUDIO_S = 600
# An answer may take this long, and twice the audio's length: enough for a large model on a CPU.
_TIMEOUT_S = 60.0
_ERRORS = {Overloaded: Busy, NotReady: Busy, InvalidRequest: Refused}


class HttpTranscriber(ClipTranscriber):
    """A call's wait in line counts towards its timeout, and a file's does not."""

    # What errors call it.
    peer: str

    def __init__(self, http: aiohttp.ClientSession) -> None:
        self._http = http

    async def close(self) -> None:
        await self._http.close()

    async def recognize(self, pcm: Pcm, options: ClipOptions) -> Transcription:
        if len(pcm) / SAMPLE_RATE > MAX_AUDIO_S:
            raise TranscriptionError(f"at most {MAX_AUDIO_S} s can be transcribed at once")
        if not len(pcm):
            return Transcription("")
        with transcription_errors(self.peer):
            async with nullcontext() if options.kind == "file" else answer_timeout(pcm):
                return await self._ask(pcm, options)

    @abstractmethod
    async def _ask(self, pcm: Pcm, options: ClipOptions) -> Transcription: ...


@contextmanager
def transcription_errors(peer: str) -> Iterator[None]:
    try:
        with connection_errors(peer):
            yield
    except EngineError as error:
        kind = _ERRORS.get(type(error), TranscriptionError)
        raise kind(str(error)) from None  # its cause names the address


def answer_timeout(pcm: Pcm) -> asyncio.Timeout:
    return asyncio.timeout(_TIMEOUT_S + 2 * len(pcm) / SAMPLE_RATE)


def base_language(code: str) -> str:
    """Whisper knows no regions: "pt-BR" is "pt"."""
    return code.replace("_", "-").partition("-")[0].lower()
