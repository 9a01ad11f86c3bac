"""All that the rest of Sayline may know about transcription."""

from typing import Protocol

from tts_engine.interface import Pcm

SAMPLE_RATE = 16_000


class TranscriptionError(Exception):
    """The transcriber is not ready, is too busy, or has failed. The message says which."""


class Transcriber(Protocol):
    async def transcribe(self, pcm: Pcm, language: str | None = None) -> str:
        """The words in mono audio at `SAMPLE_RATE`. Cancelling drops work that has not begun."""


class TurnJudge(Protocol):
    async def finished(self, pcm: Pcm) -> float | None:
        """How likely it is that whoever paused at the end of this audio has finished, from 0 to 1.

        None if it cannot say now: it is loading, busy, or not to be had. It never raises.
        """
