"""What the two transcribers that are reached over HTTP have in common."""

import asyncio
from abc import ABC, abstractmethod

import aiohttp

from stt_engine.interface import SAMPLE_RATE, TranscriptionError
from tts_engine.interface import Pcm

# As a WAV file this is within OpenAI's 25 MB.
LONGEST_AUDIO_S = 600
# An answer may take this long, and twice the audio's length: enough for a large model on a CPU.
_PATIENCE_S = 60.0


class Busy(TranscriptionError):
    """Asking again later may work."""


class HttpTranscriber(ABC):
    """A `Transcriber` that bounds how much is asked of it, and how long it is waited for."""

    # What errors call it.
    peer: str
    most_pending: int

    def __init__(self, http: aiohttp.ClientSession) -> None:
        self._http = http
        self._pending = 0

    async def close(self) -> None:
        await self._http.close()

    async def transcribe(self, pcm: Pcm, language: str | None = None) -> str:
        seconds = len(pcm) / SAMPLE_RATE
        if seconds > LONGEST_AUDIO_S:
            raise TranscriptionError(f"at most {LONGEST_AUDIO_S} s can be transcribed at once")
        if not len(pcm):
            return ""
        if self._pending >= self.most_pending:
            raise Busy(f"{self.peer} is too busy")
        self._pending += 1
        try:
            async with asyncio.timeout(_PATIENCE_S + 2 * seconds):
                return await self._ask(pcm, language and base_language(language))
        # Their own messages may hold the address, and with it a password.
        except TimeoutError:
            raise TranscriptionError(f"{self.peer} did not answer in time") from None
        except aiohttp.ClientSSLError:
            raise TranscriptionError(f"TLS with {self.peer} failed") from None
        except aiohttp.ClientConnectorError:
            raise TranscriptionError(f"{self.peer} cannot be reached") from None
        except (aiohttp.ClientError, OSError):
            raise TranscriptionError(f"the connection to {self.peer} was lost") from None
        finally:
            self._pending -= 1

    @abstractmethod
    async def _ask(self, pcm: Pcm, language: str | None) -> str: ...


def base_language(code: str) -> str:
    """Whisper knows no regions: "pt-BR" is "pt"."""
    return code.replace("_", "-").partition("-")[0].lower()
