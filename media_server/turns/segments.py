"""Waits for the words of the segments of a call's turns, and decides whether to believe them."""

import asyncio
from dataclasses import dataclass, field

from media_server.call.clock import now
from media_server.turns.noises import fits, spoken_words
from sayline_core.tasks import Tasks
from stt_engine.interface import (
    Transcription,
    TranscriptionError,
    TranscriptStream,
    describes_noise,
)

_MAX_PENDING = 64
# An answer may take this long, and half of the audio's length. The time starts again with each
# answer that the call gets, since its own earlier audio is served first.
TIMEOUT_S = 8.0


@dataclass(frozen=True)
class Transcript:
    text: str
    problem: str | None = None
    at: float = field(default_factory=now)


Work = asyncio.Task[Transcript]


class SegmentTranscriber:
    def __init__(self, tasks: Tasks) -> None:
        # The language that the caller has last spoken clearly, if the transcriber detects one.
        self.usual_language: str | None = None
        self._tasks = tasks
        # The timeout of each request that is under way, with the time that it allows.
        self._timeouts: dict[asyncio.Timeout, float] = {}

    def start(
        self,
        stream: TranscriptStream,
        length_ms: int,
        doubtful_speech_ms: int | None = None,
        *,
        verbatim: bool = False,
    ) -> Work:
        """Takes the stream's audio so far. `verbatim` keeps what could pass for a noise."""
        mark = stream.flush()

        async def work() -> Transcript:
            try:
                heard = await self._transcript(stream, mark, length_ms)
            except TranscriptionError as error:
                return Transcript("", str(error))
            text = heard.text.strip()
            if heard.establishes_language and spoken_words(text):
                self.usual_language = heard.language
            if verbatim:
                return Transcript("" if describes_noise(text) else text)
            text = spoken_words(text)
            is_credible = doubtful_speech_ms is None or fits(text, doubtful_speech_ms)
            return Transcript(text if is_credible else "")

        return self._tasks.start(work(), "transcribe")

    async def _transcript(self, stream: TranscriptStream, mark: int, ms: int) -> Transcription:
        if len(self._timeouts) >= _MAX_PENDING:
            raise TranscriptionError("too many turns are waiting to be transcribed")
        allowed_s = TIMEOUT_S + ms / 1000 / 2
        try:
            async with asyncio.timeout(allowed_s) as timeout:
                self._timeouts[timeout] = allowed_s
                heard = await stream.transcript(mark)
        except TimeoutError:
            raise TranscriptionError("the transcriber did not answer in time") from None
        finally:
            del self._timeouts[timeout]
        for timeout, allowed_s in self._timeouts.items():
            if not timeout.expired():
                timeout.reschedule(now() + allowed_s)
        return heard


def known_text(segments: list[Work]) -> str | None:
    if not all(work.done() and not work.cancelled() for work in segments):
        return None
    return " ".join(filter(None, (work.result().text for work in segments)))


async def joined(segments: list[Work]) -> Transcript:
    """If a segment has failed, the result has its problem and the other segments' words."""
    parts = [await segment for segment in segments]
    problem = next((part.problem for part in parts if part.problem), None)
    text = " ".join(part.text for part in parts if part.text)
    return Transcript(text, problem, max((part.at for part in parts), default=now()))
