"""All that the rest of Sayline may know about transcription."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from sayline_core.audio.pcm import Pcm
from sayline_core.tasks import Tasks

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
    # Whether `language` was detected so clearly that the call should keep to it.
    establishes_language: bool = False


@dataclass(frozen=True)
class Hints:
    """What is known of the speech before it is heard."""

    # With none, the language is detected.
    language: str | None = None
    # What the caller has spoken so far. Detection departs from it only on clear evidence.
    usual_language: str | None = None
    # Names and terms that may occur.
    vocabulary: Sequence[str] = ()
    # It is taken as what was said before, and so guides spelling and style.
    prompt: str = ""


class TranscriptStream(Protocol):
    """Speech that is transcribed as it comes. Its user keeps it to about 20 s."""

    def add(self, pcm: Pcm) -> None: ...

    def flush(self) -> int:
        """Marks a pause, for `transcript`. More audio may follow."""

    async def transcript(self, mark: int) -> Transcription:
        """All the words from the stream's start up to the mark. Cancelling drops the work."""

    def close(self) -> None:
        """No more audio follows. The marks so far can still be transcribed."""


class Transcriber(Protocol):
    """It takes mono audio at `SAMPLE_RATE`, and may describe a noise, as in "[coughs]"."""

    # How much quiet there should be before a stream is flushed.
    min_pause_ms: int

    def stream(
        self, hints: Hints, tasks: Tasks, on_partial: Callable[[str], None]
    ) -> TranscriptStream:
        """`on_partial` may be given the words so far at any time. `tasks` owns the stream's."""

    async def transcribe(self, pcm: Pcm, language: str | None = None) -> str:
        """The words in a call's sound that is already whole. Cancelling drops the work."""

    async def read(self, pcm: Pcm, language: str | None, prompt: str) -> Transcription:
        """The same for up to 30 s of a file, which waits its turn and leaves room for calls."""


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
