"""A call's ear: the caller's audio in, and what the turn-taking rules make of it out."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from media_server.audio.vad import Vad
from media_server.call.leg import CALLER_RATE, PACKET_S
from media_server.echo.guard import EchoGuard
from media_server.turns.detector import TranscriptRequest, TurnAction, TurnDetector, TurnSettings
from media_server.turns.transcriber import BEFORE_ONSET_MS, TurnNews, TurnTranscriber
from sayline_core.audio.pcm import Pcm
from sayline_core.tasks import Tasks
from stt_engine.interface import EndOfTurnDetector, Transcriber, TranscriptionError

logger = logging.getLogger(__name__)

# A muted or DTX sender sends nothing. After this many packet times, that counts as silence.
_SILENT_AFTER_TICKS = 10
_MAX_FILLED_MS = 1000
_PACKET_MS = round(PACKET_S * 1000)
_PACKET_SAMPLES = round(PACKET_S * CALLER_RATE)
# Smart Turn learned on at most this much audio, with about this much quiet at its end.
_JUDGED_MS = 8000
_JUDGE_AFTER_MS = 192


@dataclass(frozen=True)
class ListenerConfig:
    """How a server's calls listen."""

    new_vad: Callable[[], Vad]
    transcriber: Transcriber | None = None
    language: str | None = None
    # What a call starts with.
    settings: TurnSettings = field(default_factory=TurnSettings)
    # If not, the transcriber tells backchannels only in calls that have turns transcribed.
    transcribes_backchannels: bool = True
    judge: EndOfTurnDetector | None = None


class Floor(Protocol):
    """The other side of the conversation."""

    @property
    def interruptible(self) -> bool: ...

    def follow(self, cue: TurnAction) -> None: ...

    def tell(self, news: TurnNews) -> None: ...


class Listener:
    def __init__(
        self, listener_config: ListenerConfig, sent_rate: int, floor: Floor, tasks: Tasks
    ) -> None:
        self._listener_config = listener_config
        self._floor = floor
        self._tasks = tasks
        self._vad = vad = listener_config.new_vad()
        self._window_ms = vad.window_samples * 1000 // CALLER_RATE
        # Less than a window, and before that perhaps a whole one that is yet to be judged.
        self._rest = b""
        self._unjudged: Pcm | None = None
        self._ticks_unheard = 0
        # Silence that the rules were told of for want of audio. The transport may yet fill it in.
        self._presumed_ms = 0
        self._asking: tuple[TranscriptRequest, asyncio.Task[None]] | None = None
        self._judging: asyncio.Task[None] | None = None
        self.echo = EchoGuard(sent_rate)
        self.can_transcribe = listener_config.transcriber is not None
        self.turns = TurnDetector(
            listener_config.settings,
            vad.min_speech_ms,
            transcribes=self.can_transcribe,
            graded=vad.graded,
        )
        self.turn_transcriber = TurnTranscriber(
            listener_config.transcriber, listener_config.language, tasks, floor.tell
        )
        self.transcribe_turns(False)

    def transcribe_turns(self, wanted: bool) -> None:
        heeds_words = wanted or self._listener_config.transcribes_backchannels
        was_enabled, self.turn_transcriber.enabled = (
            self.turn_transcriber.enabled,
            self.can_transcribe and wanted,
        )
        if self.turns.in_turn and not was_enabled:  # a caller may speak as soon as they connect
            self.turn_transcriber.begin(self.turns.turn)
        self.turns.heeds_words = self.can_transcribe and heeds_words

    def hear(self, pcm: Pcm) -> bool:
        """True if a window is left for `judge`, which is cheaper once other calls have one too."""
        self._ticks_unheard = min(0, 1 - len(pcm) // _PACKET_SAMPLES)  # a long piece lasts longer
        if self.turns.settings.push_to_talk:
            self.turn_transcriber.hear(pcm.copy())
            return False
        data, size = self._rest + pcm.tobytes(), 2 * self._vad.window_samples
        whole = len(data) - len(data) % size
        self._rest = data[whole:]
        for start in range(0, whole, size):
            self.judge()  # first, as the echo guard speaks of its latest audio
            window = self.echo.clean(np.frombuffer(data[start : start + size], np.int16))
            self.turn_transcriber.hear(window)
            self._vad.expect(window)
            self._unjudged = window
        return whole > 0

    def judge(self) -> None:
        window, self._unjudged = self._unjudged, None
        if window is None:
            return
        score = self._vad.score(window)
        is_speech = score >= self.turns.min_score and not self.echo.explains_sound()
        if not is_speech and self._presumed_ms >= self._window_ms:
            self._presumed_ms -= self._window_ms
        else:
            self._feed(score if is_speech else 0, self._window_ms)
            self._presumed_ms = min(self._presumed_ms, self.turns.quiet_ms)

    def tick(self) -> None:
        """One packet time has passed."""
        self.judge()
        self._ticks_unheard += 1
        if self.turns.settings.push_to_talk:
            self._feed(0, _PACKET_MS)
        elif self._ticks_unheard > _SILENT_AFTER_TICKS:
            self._presumed_ms = min(self._presumed_ms + _PACKET_MS, _MAX_FILLED_MS)
            self._feed(0, _PACKET_MS)

    def configure(self, settings: TurnSettings) -> None:
        self.judge()
        self._follow(self.turns.configure(settings))

    def press(self, pressed: bool) -> None:
        self._follow(self.turns.press(pressed))

    def _feed(self, score: float, ms: int) -> None:
        turns, interruptible = self.turns, self._floor.interruptible
        self._follow(turns.feed(score, ms, interruptible=interruptible, may_echo=self.echo.is_wary))
        if turns.in_turn:
            self.turn_transcriber.follow(turns.turn)
        paused = turns.in_turn and turns.turn.quiet_ms >= _JUDGE_AFTER_MS
        if self._judging and not paused:
            self._judging.cancel()
            self._judging = None
        elif paused and not self._judging and turns.settings.turn_detection == "semantic_vad":
            self._judging = self._tasks.start(self._judge_pause(), "judge")

    def _follow(self, cues: list[TurnAction]) -> None:
        if self._asking and self._asking[0] is not self.turns.question:
            self._asking[1].cancel()
            self._asking = None
        for cue in cues:
            if cue is TurnAction.TRANSCRIBE:
                self._ask()
                continue
            self._floor.follow(cue)
            if cue is TurnAction.STARTED:
                self.turn_transcriber.begin(self.turns.turn)
            elif cue is TurnAction.STOPPED:
                self.turn_transcriber.end(self.turns.turn)

    def _ask(self) -> None:
        question = self.turns.question
        assert question
        pcm = self.turn_transcriber.recording.last(question.length_ms + BEFORE_ONSET_MS)
        self._asking = question, self._tasks.start(self._answer(question, pcm), "transcribe")

    async def _answer(self, question: TranscriptRequest, pcm: Pcm) -> None:
        """The rules wait only so long, and this is cancelled when they stop."""
        assert self._listener_config.transcriber
        words = None
        try:
            words = await self._listener_config.transcriber.transcribe(
                pcm, self.turn_transcriber.language
            )
        except TranscriptionError as error:
            logger.warning("A sound was judged without its words: %s", error)
        except Exception:
            logger.exception("Transcription failed")
        self._asking = None
        self._follow(self.turns.answer(question, words))

    async def _judge_pause(self) -> None:
        """Until there is a verdict, and without one, silence ends the turn as usual."""
        if judge := self._listener_config.judge:
            ms = min(self.turns.turn.age_ms + BEFORE_ONSET_MS, _JUDGED_MS)
            if (
                finished := await judge.finished(self.turn_transcriber.recording.last(ms))
            ) is not None:
                self.turns.pause_ms = 0 if finished > 0.5 else self.turns.settings.longest_pause_ms
