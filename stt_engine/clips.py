"""Makes a streaming transcriber of a model that takes only whole clips."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sayline_core.audio.pcm import Pcm
from sayline_core.tasks import Tasks
from stt_engine.interface import (
    SAMPLE_RATE,
    Hints,
    Transcription,
    TranscriptionError,
    TranscriptStream,
)

# A partial transcript is made while the caller talks, and only if the model has nothing else to do.
Kind = Literal["turn", "partial", "file"]

_PARTIAL_EVERY_S = 0.8
# Each reads all the audio again, so they come less often as that grows.
_PARTIAL_EVERY_SHARE = 1 / 6


@dataclass(frozen=True)
class ClipOptions:
    """How a clip is to be transcribed."""

    hints: Hints
    kind: Kind = "turn"
    # The tokens of an earlier transcript of the clip's beginning.
    draft: Sequence[int] = ()


class ClipTranscriber(ABC):
    """A `Transcriber`."""

    # Any sooner, and it would be started between words.
    min_pause_ms = 64
    # A server would charge for each.
    makes_partials = False

    def stream(
        self, hints: Hints, tasks: Tasks, on_partial: Callable[[str], None]
    ) -> TranscriptStream:
        return _BufferedStream(self, hints, tasks, on_partial)

    async def transcribe(self, pcm: Pcm, language: str | None = None) -> str:
        return (await self.recognize(pcm, ClipOptions(Hints(language)))).text.strip()

    async def read(self, pcm: Pcm, language: str | None, prompt: str) -> Transcription:
        return await self.recognize(pcm, ClipOptions(Hints(language, prompt=prompt), "file"))

    @abstractmethod
    async def recognize(self, pcm: Pcm, options: ClipOptions) -> Transcription: ...


class _BufferedStream:
    """Transcribes all of its audio each time, with the last transcript as the draft."""

    def __init__(
        self,
        transcriber: ClipTranscriber,
        hints: Hints,
        tasks: Tasks,
        on_partial: Callable[[str], None],
    ) -> None:
        self._transcriber = transcriber
        self._hints = hints
        self._tasks = tasks
        self._on_partial = on_partial
        self._audio = bytearray()
        self._draft: Sequence[int] = ()
        self._partial: asyncio.Task[None] | None = None
        # How many samples there were when a transcript was last begun as a partial, or finished.
        self._read = 0

    def add(self, pcm: Pcm) -> None:
        self._audio += pcm.tobytes()
        samples = len(self._audio) // 2
        every = max(_PARTIAL_EVERY_S * SAMPLE_RATE, _PARTIAL_EVERY_SHARE * samples)
        is_free = self._partial is None or self._partial.done()
        if self._transcriber.makes_partials and is_free and samples - self._read >= every:
            self._read = samples
            self._partial = self._tasks.start(self._report(samples), "partial transcript")

    def flush(self) -> int:
        self.close()
        return len(self._audio) // 2

    async def transcript(self, mark: int) -> Transcription:
        return await self._recognize(mark, "turn")

    def close(self) -> None:
        if self._partial:
            self._partial.cancel()

    async def _report(self, samples: int) -> None:
        with suppress(TranscriptionError):
            self._on_partial((await self._recognize(samples, "partial")).text)

    async def _recognize(self, samples: int, kind: Kind) -> Transcription:
        pcm = np.frombuffer(self._audio[: 2 * samples], np.int16)
        heard = await self._transcriber.recognize(pcm, ClipOptions(self._hints, kind, self._draft))
        self._draft, self._read = heard.tokens, max(self._read, samples)
        return heard
