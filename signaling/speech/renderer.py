"""Turns the engine's audio into a file with the speed, the rate and the format of a job."""

import asyncio
from collections.abc import Callable
from typing import IO

import numpy as np

from media_server.audio.encoding import COMPRESSED, Encoder, Pipe, open_encoder
from media_server.audio.tempo import Tempo
from sayline_core.audio.pcm import Pcm
from sayline_core.audio.resampling import StreamResampler
from signaling.speech.job import SpeechJob


class Renderer:
    """Takes audio at one rate. All but plain copying is done on a thread."""

    def __init__(self, job: SpeechJob, file: IO[bytes]) -> None:
        self._job = job
        self._file = file
        self._plain = isinstance(file, Pipe) and job.format not in COMPRESSED and job.speed == 1
        self._encoder: Encoder | None = None
        self._working: asyncio.Future[None] | None = None
        self._samples = 0

    @property
    def rendered_s(self) -> float:
        return self._samples / self._job.sample_rate

    async def write(self, pcm: Pcm, sample_rate: int) -> None:
        self._plain &= sample_rate == self._job.sample_rate
        await self._run(lambda: self._write(pcm, sample_rate))

    async def finish(self) -> None:
        await self._run(
            lambda: self._write(np.zeros(0, np.int16), self._job.sample_rate, last=True)
        )

    async def aclose(self) -> None:
        # A thread cannot be cancelled, and must not have the encoder closed under it.
        if self._working:
            await asyncio.gather(self._working, return_exceptions=True)
        if self._encoder:
            await self._run(self._encoder.close)

    async def _run(self, work: Callable[[], None]) -> None:
        if self._plain:
            work()
        else:
            self._working = asyncio.get_running_loop().run_in_executor(None, work)
            await asyncio.shield(self._working)

    def _write(self, pcm: Pcm, source_rate: int, *, last: bool = False) -> None:
        job = self._job
        if self._encoder is None:  # the engine's rate is known only from its first audio
            self._encoder = open_encoder(self._file, job.format, job.sample_rate)
            self._tempo = Tempo(job.speed, source_rate) if job.speed != 1 else None
            self._resampler = StreamResampler(source_rate, job.sample_rate)
        if self._tempo:
            pcm = self._tempo.finish() if last else self._tempo.stretch(pcm)
        pcm = self._resampler.resample(pcm, last=last)
        self._samples += len(pcm)
        self._encoder.write(pcm)
        if last:
            self._encoder.finish()
