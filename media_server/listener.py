"""A call's ear: the caller's audio in, and what the turn-taking rules make of it out."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from media_server.audio.vad import Vad
from media_server.echo.guard import EchoGuard
from media_server.leg import CALLER_RATE, PACKET_S
from media_server.turns import Cue, Question, Turns, TurnSettings
from stt_engine.interface import Transcriber, TranscriptionError
from tts_engine.interface import Pcm

logger = logging.getLogger(__name__)

# A muted or DTX sender sends nothing. After this many packet times, that counts as silence.
_SILENT_AFTER_TICKS = 10
_PACKET_MS = round(PACKET_S * 1000)
# The detector notices a word late, so the transcriber is given this much from before.
_BEFORE_ONSET_MS = 300
_KEPT_MS = 3000


@dataclass(frozen=True)
class Hearing:
    """How a server's calls listen."""

    new_vad: Callable[[], Vad]
    transcriber: Transcriber | None = None
    language: str | None = None
    # What a call starts with.
    settings: TurnSettings = field(default_factory=TurnSettings)


class Floor(Protocol):
    """The other side of the conversation."""

    @property
    def interruptible(self) -> bool: ...

    def follow(self, cue: Cue) -> None: ...


class Listener:
    def __init__(self, hearing: Hearing, sent_rate: int, floor: Floor) -> None:
        self._hearing = hearing
        self._floor = floor
        self._vad = vad = hearing.new_vad()
        self._window_ms = vad.window_samples * 1000 // CALLER_RATE
        self._unjudged = np.zeros(0, np.int16)
        transcribes = hearing.transcriber is not None
        self._recent: deque[Pcm] = deque(maxlen=transcribes * _KEPT_MS // self._window_ms)
        self._ticks_unheard = 0
        self._asking: dict[asyncio.Task[None], Question] = {}
        self.echo = EchoGuard(sent_rate)
        self.turns = Turns(hearing.settings, vad.least_speech_ms, transcribes=transcribes)

    def hear(self, pcm: Pcm) -> None:
        self._ticks_unheard = 0
        if self.turns.settings.push_to_talk:
            return
        size, start = self._vad.window_samples, 0
        while start < len(pcm):  # a window at a time, as the echo guard speaks of its latest audio
            end = start + size - len(self._unjudged)
            self._unjudged = np.concatenate([self._unjudged, self.echo.clean(pcm[start:end])])
            start = end
            while len(self._unjudged) >= size:
                window, self._unjudged = self._unjudged[:size], self._unjudged[size:]
                self._judge(window)

    def tick(self) -> None:
        """One packet time has passed."""
        self._ticks_unheard += 1
        if self._ticks_unheard > _SILENT_AFTER_TICKS or self.turns.settings.push_to_talk:
            self._feed(False, _PACKET_MS)

    def configure(self, settings: TurnSettings) -> None:
        self._follow(self.turns.configure(settings))

    def press(self, pressed: bool) -> None:
        self._follow(self.turns.press(pressed))

    async def close(self) -> None:
        for task in self._asking:
            task.cancel()
        await asyncio.gather(*self._asking, return_exceptions=True)

    def _judge(self, window: Pcm) -> None:
        self._recent.append(window)
        sounds_like_speech = self._vad.score(window) >= self.turns.least_score
        self._feed(sounds_like_speech and not self.echo.explains_sound(), self._window_ms)

    def _feed(self, is_speech: bool, ms: int) -> None:
        self._follow(self.turns.feed(is_speech, ms, interruptible=self._floor.interruptible))

    def _follow(self, cues: list[Cue]) -> None:
        for task, question in self._asking.items():
            if question is not self.turns.question and not task.cancelling():
                task.cancel()
        for cue in cues:
            if cue is Cue.TRANSCRIBE:
                self._ask()
            else:
                self._floor.follow(cue)

    def _ask(self) -> None:
        question = self.turns.question
        assert question
        windows = (question.length_ms + _BEFORE_ONSET_MS) // self._window_ms
        pcm = np.concatenate(list(self._recent)[-windows:])
        task = asyncio.create_task(self._answer(question, pcm), name="transcribe")
        self._asking[task] = question
        task.add_done_callback(self._asking.pop)

    async def _answer(self, question: Question, pcm: Pcm) -> None:
        """The rules wait only so long, and this is cancelled when they stop."""
        assert self._hearing.transcriber
        words = ""
        try:
            words = await self._hearing.transcriber.transcribe(pcm, self._hearing.language)
        except TranscriptionError as error:
            logger.warning("A sound was judged without its words: %s", error)
        except Exception:
            logger.exception("Transcription failed")
        for cue in self.turns.answer(question, words):
            self._floor.follow(cue)
