"""All that the rest of Sayline may know about transcription."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from sayline_core.audio.pcm import Pcm

SAMPLE_RATE = 16_000

# A sound as subtitles write it: "[coughs]", "(dog barking)", "*sighs*", "♪ la ♪".
_DESCRIPTION = re.compile(r"\[[^\]]*\]|\([^)]*\)|\*[^*]*\*|♪[^♪]*♪?")
# "(speaking in foreign language)" and "[inaudible]" stand for words that it could not make out.
_OF_SPEECH = re.compile(
    r"spe[ae]|talk|foreign|inaudible|indistinct|unintelligible|mumbl|whisper", re.IGNORECASE
)


class TranscriptionError(Exception):
    """The transcriber is not ready, is too busy, or has failed. The message says which."""


class Busy(TranscriptionError):
    """Asking again later may work."""


class Refused(TranscriptionError):
    """The request is at fault, as with a language that the model lacks."""


@dataclass(frozen=True)
class Transcription:
    """A transcript, with whatever else the model tells of it."""

    # It starts with a space where its script has them.
    text: str
    language: str | None = None
    tokens: Sequence[int] = ()
    mean_log_probability: float | None = None
    no_speech_probability: float | None = None


class Transcriber(Protocol):
    async def transcribe(self, pcm: Pcm, language: str | None = None) -> str:
        """The words in mono audio at `SAMPLE_RATE`. Cancelling drops work that has not begun.

        For a noise it may give a description, such as "[coughs]".
        """

    async def read(self, pcm: Pcm, language: str | None, prompt: str) -> Transcription:
        """The same for up to 30 s of a file. Such work waits its turn, and leaves room for calls.

        `prompt` is taken as what was said before, and so guides spelling and style.
        """


def without_descriptions(transcript: str) -> str:
    return " ".join(_DESCRIPTION.sub(" ", transcript).split())


def describes_noise(transcript: str) -> bool:
    """Whether it names a sound that is not speech, and has no words beside that."""
    if not _DESCRIPTION.search(transcript) or _OF_SPEECH.search(transcript):
        return False
    return not any(map(str.isalnum, without_descriptions(transcript)))


class EndOfTurnDetector(Protocol):
    async def finished(self, pcm: Pcm) -> float | None:
        """How likely it is that whoever paused at the end of this audio has finished, from 0 to 1.

        None if it cannot say now: it is loading, busy, or not to be had. It never raises.
        """
