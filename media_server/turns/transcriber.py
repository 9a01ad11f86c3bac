"""Turns each of a caller's turns into words, and starts on them before the turn is over."""

import asyncio
from dataclasses import dataclass, field

from media_server.call.clock import now
from media_server.call.events import (
    ErrorReported,
    OnEvent,
    TurnDrafted,
    TurnResumed,
    TurnStarted,
    TurnStopped,
    TurnTranscribed,
)
from media_server.call.leg import CALLER_RATE
from media_server.turns.audio_history import AudioHistory
from media_server.turns.detector import Turn
from media_server.turns.noises import fits, spoken_words
from media_server.turns.user_turn import UserTurn
from sayline_core.audio.pcm import Pcm
from sayline_core.tasks import Tasks
from stt_engine.interface import Transcriber, TranscriptionError, describes_noise

# The VAD notices a word late, so the transcriber is given this much from before.
BEFORE_ONSET_MS = 300
# Enough for the sounds that are judged by their words.
_KEPT_MS = 3000
# A little more than the Realtime API lets one message hold.
MAX_RECORDING_MS = 330_000
# Transcription starts after this much quiet. Any sooner, and it would be started between words.
_LULL_MS = 64
_MAX_PENDING = 8
# An answer may take this long, and half of the audio's length.
TIMEOUT_S = 8.0


@dataclass(frozen=True)
class InputOptions:
    """How one call's audio is transcribed."""

    # None stands for the server's language.
    language: str | None = None
    before_onset_ms: int = BEFORE_ONSET_MS
    # Whether all audio is kept for `commit`, and not only a turn's.
    manual: bool = False


@dataclass(frozen=True)
class _Transcript:
    text: str
    problem: str | None = None
    at: float = field(default_factory=now)


class TurnTranscriber:
    def __init__(
        self,
        transcriber: Transcriber | None,
        language: str | None,
        tasks: Tasks,
        emit: OnEvent,
    ) -> None:
        self.audio = AudioHistory(_KEPT_MS)
        self.options = InputOptions()
        # A turn that has begun is transcribed even if this is turned off meanwhile.
        self.enabled = False
        self._default_language = language
        self._transcriber = transcriber
        self._tasks = tasks
        self._emit = emit
        self._user_turn: UserTurn | None = None
        self._draft: asyncio.Task[_Transcript] | None = None
        self._pending: list[asyncio.Task[None]] = []

    @property
    def language(self) -> str | None:
        return self.options.language or self._default_language

    @property
    def busy(self) -> bool:
        """Whether a turn has ended whose words are still to come."""
        return bool(self._pending)

    async def catch_up(self) -> None:
        if self._pending:
            await asyncio.wait(self._pending)

    def hear(self, pcm: Pcm) -> None:
        keeps_all = self.options.manual or self._user_turn
        self.audio.limit_ms = MAX_RECORDING_MS if keeps_all else _KEPT_MS
        self.audio.add(pcm)

    def begin(self, turn: Turn) -> None:
        if self.enabled and not self._user_turn:
            reach_ms = min(turn.age_ms + self.options.before_onset_ms, self.audio.kept_ms)
            self._user_turn = UserTurn(start_ms=self.audio.end_ms - reach_ms)
            self._emit(TurnStarted(self._user_turn))

    def update(self, turn: Turn) -> None:
        """Start or drop the draft transcript, after each window of the turn has been scored."""
        if (user_turn := self._user_turn) is None:
            return
        if not turn.quiet_ms or not user_turn.last_sound_at:
            user_turn.last_sound_at = now() - turn.quiet_ms / 1000
        if not turn.quiet_ms and self._draft:
            self._draft.cancel()
            self._draft = None
            self._emit(TurnResumed(user_turn))
        elif turn.quiet_ms >= _LULL_MS and not self._draft:
            self._draft = self._start(self._audio_of(user_turn), turn)
            self._tasks.start(self._emit_draft(user_turn, self._draft), "draft")

    def end(self, turn: Turn) -> None:
        if user_turn := self._user_turn:
            work = self._draft or self._start(self._audio_of(user_turn), turn)
            self._user_turn = self._draft = None
            user_turn.end_ms, user_turn.ended_at = self.audio.end_ms, now()
            user_turn.last_sound_at = user_turn.last_sound_at or user_turn.ended_at
            self.audio.clear()
            self._queue(user_turn, work)
            self._emit(TurnStopped(user_turn))

    def commit(self) -> UserTurn:
        """Transcribe the turn so far, or with none under way all audio that has been kept."""
        user_turn = self._user_turn or UserTurn(start_ms=self.audio.end_ms - self.audio.kept_ms)
        pcm = self._audio_of(user_turn)
        self.clear()
        return self.submit(pcm, user_turn)

    def submit(self, pcm: Pcm, user_turn: UserTurn) -> UserTurn:
        user_turn.manual = True
        user_turn.end_ms = user_turn.start_ms + len(pcm) * 1000 // CALLER_RATE
        user_turn.last_sound_at = user_turn.ended_at = now()
        self._queue(user_turn, self._start(pcm, None))
        return user_turn

    def clear(self) -> None:
        if self._draft and self._user_turn:
            self._draft.cancel()
            self._emit(TurnResumed(self._user_turn))
        self._user_turn = self._draft = None
        self.audio.clear()

    def _audio_of(self, user_turn: UserTurn) -> Pcm:
        return self.audio.last(self.audio.end_ms - user_turn.start_ms)

    def _start(self, pcm: Pcm, turn: Turn | None) -> asyncio.Task[_Transcript]:
        return self._tasks.start(self._transcribe(pcm, turn), "transcribe")

    async def _emit_draft(self, user_turn: UserTurn, draft: asyncio.Task[_Transcript]) -> None:
        if (text := (await draft).text) and draft is self._draft:
            self._emit(TurnDrafted(user_turn, text))

    def _queue(self, user_turn: UserTurn, work: asyncio.Task[_Transcript]) -> None:
        earlier = self._pending[-1:]

        async def deliver() -> None:
            transcript = await work
            if earlier:
                await asyncio.wait(earlier)
            user_turn.text, user_turn.problem = transcript.text, transcript.problem
            user_turn.transcribed_at = transcript.at
            self._pending.pop(0)
            if transcript.problem is not None:
                self._emit(ErrorReported("transcription_failed", transcript.problem))
            self._emit(TurnTranscribed(user_turn))

        self._pending.append(self._tasks.start(deliver(), "deliver"))

    async def _transcribe(self, pcm: Pcm, turn: Turn | None) -> _Transcript:
        assert self._transcriber
        if len(self._pending) > _MAX_PENDING:
            return _Transcript("", "too many turns are waiting to be transcribed")
        try:
            async with asyncio.timeout(TIMEOUT_S + len(pcm) / CALLER_RATE / 2):
                text = await self._transcriber.transcribe(pcm, self.language)
        except TimeoutError:
            return _Transcript("", "the transcriber did not answer in time")
        except TranscriptionError as error:
            return _Transcript("", str(error))
        if turn is None:
            return _Transcript("" if describes_noise(text) else text)
        text = spoken_words(text)
        return _Transcript(text if turn.confirmed or fits(text, turn.speech_ms) else "")
