"""Turns each of a caller's turns into words, and starts on them before the turn is over."""

import asyncio
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from media_server.call.leg import CALLER_RATE
from media_server.turns.audio_history import Recording
from media_server.turns.detector import Turn
from media_server.turns.noises import fits, spoken_words
from sayline_core.audio.pcm import Pcm
from sayline_core.tasks import Tasks
from stt_engine.interface import Transcriber, TranscriptionError, describes_noise

# The detector notices a word late, so the transcriber is given this much from before.
BEFORE_ONSET_MS = 300
# Enough for the sounds that are judged by their words.
_KEPT_MS = 3000
# A little more than the Realtime API lets one message hold.
LONGEST_RECORDING_MS = 330_000
# Transcription starts after this much quiet. Any sooner, and it would be started between words.
_LULL_MS = 64
_MOST_PENDING = 8
# An answer may take this long, and half of the audio's length.
PATIENCE_S = 8.0


@dataclass(eq=False)
class Remark:
    """One turn's audio. Times ending in `_ms` are of the caller's audio, and `_at` monotonic."""

    id: str = field(default_factory=lambda: f"item_{secrets.token_hex(12)}")
    start_ms: int = 0
    end_ms: int = 0
    # Whether a client marked it out. Nothing then answers it unasked.
    by_hand: bool = False
    # Empty for a noise.
    text: str = ""
    problem: str | None = None
    last_sound_at: float = 0.0
    ended_at: float = 0.0
    transcribed_at: float = 0.0


@dataclass(frozen=True)
class TurnStarted:
    remark: Remark


@dataclass(frozen=True)
class TurnDrafted:
    """The caller has paused, and these are the words so far."""

    remark: Remark
    text: str


@dataclass(frozen=True)
class TurnResumed:
    """The caller has gone on, so a draft no longer holds."""

    remark: Remark


@dataclass(frozen=True)
class TurnStopped:
    remark: Remark


@dataclass(frozen=True)
class TurnTranscribed:
    """Once for each remark, in their order, with its `text` or its `problem`."""

    remark: Remark


TurnNews = TurnStarted | TurnDrafted | TurnResumed | TurnStopped | TurnTranscribed


@dataclass(frozen=True)
class _Transcript:
    text: str
    problem: str | None = None
    at: float = field(default_factory=lambda: time.monotonic())


class Scribe:
    def __init__(
        self,
        transcriber: Transcriber | None,
        language: str | None,
        tasks: Tasks,
        tell: Callable[[TurnNews], None],
    ) -> None:
        self.recording = Recording(_KEPT_MS)
        self.language = language
        self.before_onset_ms = BEFORE_ONSET_MS
        # A turn that has begun is finished even so.
        self.enabled = False
        # Whether all audio is kept for `commit`, and not only a turn's.
        self.by_hand = False
        self._transcriber = transcriber
        self._tasks = tasks
        self._tell = tell
        self._remark: Remark | None = None
        self._draft: asyncio.Task[_Transcript] | None = None
        self._pending: list[asyncio.Task[None]] = []

    @property
    def busy(self) -> bool:
        """Whether a turn has ended whose words are still to come."""
        return bool(self._pending)

    async def catch_up(self) -> None:
        if self._pending:
            await asyncio.wait(self._pending)

    def hear(self, pcm: Pcm) -> None:
        keeps_all = self.by_hand or self._remark
        self.recording.limit_ms = LONGEST_RECORDING_MS if keeps_all else _KEPT_MS
        self.recording.add(pcm)

    def begin(self, turn: Turn) -> None:
        if self.enabled and not self._remark:
            reach_ms = min(turn.age_ms + self.before_onset_ms, self.recording.kept_ms)
            self._remark = Remark(start_ms=self.recording.end_ms - reach_ms)
            self._tell(TurnStarted(self._remark))

    def follow(self, turn: Turn) -> None:
        """After each stretch of the turn has been judged."""
        if (remark := self._remark) is None:
            return
        if not turn.quiet_ms or not remark.last_sound_at:
            remark.last_sound_at = time.monotonic() - turn.quiet_ms / 1000
        if not turn.quiet_ms and self._draft:
            self._draft.cancel()
            self._draft = None
            self._tell(TurnResumed(remark))
        elif turn.quiet_ms >= _LULL_MS and not self._draft:
            self._draft = self._start(self._audio_of(remark), turn)
            self._tasks.start(self._announce(remark, self._draft), "draft")

    def end(self, turn: Turn) -> None:
        if remark := self._remark:
            work = self._draft or self._start(self._audio_of(remark), turn)
            self._remark = self._draft = None
            remark.end_ms, remark.ended_at = self.recording.end_ms, time.monotonic()
            remark.last_sound_at = remark.last_sound_at or remark.ended_at
            self.recording.clear()
            self._queue(remark, work)
            self._tell(TurnStopped(remark))

    def commit(self) -> Remark:
        """Make a remark of the turn so far, or with none under way of all that has been kept."""
        remark = self._remark or Remark(start_ms=self.recording.end_ms - self.recording.kept_ms)
        pcm = self._audio_of(remark)
        self.clear()
        return self.submit(pcm, remark)

    def submit(self, pcm: Pcm, remark: Remark) -> Remark:
        remark.by_hand, remark.end_ms = True, remark.start_ms + len(pcm) * 1000 // CALLER_RATE
        remark.last_sound_at = remark.ended_at = time.monotonic()
        self._queue(remark, self._start(pcm, None))
        return remark

    def clear(self) -> None:
        if self._draft and self._remark:
            self._draft.cancel()
            self._tell(TurnResumed(self._remark))
        self._remark = self._draft = None
        self.recording.clear()

    def _audio_of(self, remark: Remark) -> Pcm:
        return self.recording.last(self.recording.end_ms - remark.start_ms)

    def _start(self, pcm: Pcm, turn: Turn | None) -> asyncio.Task[_Transcript]:
        return self._tasks.start(self._transcribe(pcm, turn), "transcribe")

    async def _announce(self, remark: Remark, draft: asyncio.Task[_Transcript]) -> None:
        if (text := (await draft).text) and draft is self._draft:
            self._tell(TurnDrafted(remark, text))

    def _queue(self, remark: Remark, work: asyncio.Task[_Transcript]) -> None:
        earlier = self._pending[-1:]

        async def deliver() -> None:
            transcript = await work
            if earlier:
                await asyncio.wait(earlier)
            remark.text, remark.problem = transcript.text, transcript.problem
            remark.transcribed_at = transcript.at
            self._pending.pop(0)
            self._tell(TurnTranscribed(remark))

        self._pending.append(self._tasks.start(deliver(), "deliver"))

    async def _transcribe(self, pcm: Pcm, turn: Turn | None) -> _Transcript:
        assert self._transcriber
        if len(self._pending) > _MOST_PENDING:
            return _Transcript("", "too many turns are waiting to be transcribed")
        try:
            async with asyncio.timeout(PATIENCE_S + len(pcm) / CALLER_RATE / 2):
                text = await self._transcriber.transcribe(pcm, self.language)
        except TimeoutError:
            return _Transcript("", "the transcriber did not answer in time")
        except TranscriptionError as error:
            return _Transcript("", str(error))
        if turn is None:
            return _Transcript("" if describes_noise(text) else text)
        text = spoken_words(text)
        return _Transcript(text if turn.confirmed or fits(text, turn.speech_ms) else "")
