"""A synthesizer that speaks faster or slower than the one it stands in front of."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

import numpy as np

from media_server.audio.tempo import Tempo
from tts_engine.interface import (
    LEAD_S,
    Chunk,
    Notice,
    SpeechRequest,
    Status,
    Synthesizer,
    Utterance,
    Voices,
)


class VariableSpeed:
    def __init__(self, synthesizer: Synthesizer) -> None:
        # Takes effect at the next utterance.
        self.speed = 1.0
        self._synthesizer = synthesizer

    @property
    def voices(self) -> Voices:
        return self._synthesizer.voices

    async def status(self) -> Status:
        return await self._synthesizer.status()

    @asynccontextmanager
    async def speak(self, request: SpeechRequest) -> AsyncIterator[Utterance]:
        speed = self.speed
        async with self._synthesizer.speak(request) as utterance:
            yield utterance if speed == 1 else _Stretched(utterance, speed)


class _Stretched:
    def __init__(self, source: Utterance, speed: float) -> None:
        self.began_at = source.began_at
        self._source = source
        self._speed = speed
        self._played_samples = self._source_samples = self._advance_samples = 0

    def add_text(self, text: str) -> None:
        self._source.add_text(text)

    def end_piece(self) -> None:
        self._source.end_piece()

    def end_text(self) -> None:
        self._source.end_text()

    def report_played(self, samples: int) -> None:
        self._played_samples = samples
        credit = round(samples * self._speed) + self._advance_samples
        self._source.report_played(min(credit, self._source_samples))

    async def __aiter__(self) -> AsyncIterator[Chunk | Notice]:
        tempo = last = None
        async for item in self._source:
            self.began_at = self._source.began_at
            if isinstance(item, Notice):
                yield item
                continue
            last, tempo = item, tempo or Tempo(self._speed, item.sample_rate)
            pcm = tempo.stretch(item.pcm)
            if item.drained:
                pcm, tempo = np.concatenate([pcm, tempo.finish()]), None
            self._keep_the_lead(item)
            yield replace(item, pcm=pcm)
        if tempo and last:
            yield Chunk(tempo.finish(), last.sample_rate, (last.span[1], last.span[1]), True)

    def _keep_the_lead(self, chunk: Chunk) -> None:
        """Sped up, the source's lead is less than a listener may wait for before it plays."""
        self._source_samples += len(chunk.pcm)
        if self._speed > 1:
            self._advance_samples = round((self._speed - 1) * LEAD_S * chunk.sample_rate)
            self.report_played(self._played_samples)
