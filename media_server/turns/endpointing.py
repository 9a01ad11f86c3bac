"""Decides how long a pause must be to end the caller's turn."""

import asyncio

from media_server.turns.detector import TurnDetector
from media_server.turns.transcriber import BEFORE_ONSET_MS, TurnTranscriber
from sayline_core.tasks import Tasks
from stt_engine.interface import EndOfTurnDetector

# Smart Turn learned on at most this much audio, with about this much quiet at its end.
_AUDIO_MS = 8000
_AFTER_MS = 192


class Endpointer:
    def __init__(
        self,
        model: EndOfTurnDetector | None,
        detector: TurnDetector,
        turn_transcriber: TurnTranscriber,
        tasks: Tasks,
    ) -> None:
        self._model = model
        self._detector = detector
        self._turn_transcriber = turn_transcriber
        self._tasks = tasks
        self._detecting: asyncio.Task[None] | None = None

    def update(self) -> None:
        """Called after each window of the caller's audio has been scored."""
        detector = self._detector
        in_lull = detector.in_turn and detector.turn.quiet_ms >= _AFTER_MS
        if self._detecting and not in_lull:
            self._detecting.cancel()
            self._detecting = None
        elif in_lull and not self._detecting and detector.settings.turn_detection == "semantic_vad":
            self._detecting = self._tasks.start(self._detect(), "end of turn")

    async def _detect(self) -> None:
        """Until there is a verdict, and without one, silence ends the turn as usual."""
        if self._model:
            detector = self._detector
            ms = min(detector.turn.age_ms + BEFORE_ONSET_MS, _AUDIO_MS)
            finished = await self._model.finished(self._turn_transcriber.audio.last(ms))
            if finished is not None:
                detector.end_silence_ms = (
                    0 if finished > 0.5 else detector.settings.longest_pause_ms
                )
