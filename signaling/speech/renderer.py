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
        self._tempo: Tempo | None = None
        self._resampler: StreamResampler | None = None
        self._working: asyncio.Future[None] | None = None
        self._samples = 0

    @property
    def rendered_s(self) -> float:
        return self._samples / self._job.sample_rate

    async def write(self, pcm: Pcm, sample_rate: int) -> None:
        self._plain &= sample_rate == self._job.sample_rate
        await self._run(lambda: self._write(pcm, sample_rate))

    async def finish(self) -> None:
        await self._run(self._finish)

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

    def _open(self, source_rate: int) -> Encoder:
        job = self._job
        if self._encoder is None:
            self._encoder = open_encoder(self._file, job.format, job.sample_rate)
            if job.speed != 1:
                self._tempo = Tempo(job.speed, source_rate)
            if source_rate != job.sample_rate:
                self._resampler = StreamResampler(source_rate, job.sample_rate)
        return self._encoder

    def _write(self, pcm: Pcm, sample_rate: int) -> None:
        encoder = self._open(sample_rate)
        encoder.write(self._resample(self._tempo.stretch(pcm) if self._tempo else pcm))

    def _finish(self) -> None:
        encoder = self._open(self._job.sample_rate)
        tail = self._tempo.finish() if self._tempo else np.zeros(0, np.int16)
        encoder.write(self._resample(tail, last=True))
        encoder.finish()

    def _resample(self, pcm: Pcm, last: bool = False) -> Pcm:
        if self._resampler:
            pcm = self._resampler.resample(pcm)
            if last:
                pcm = np.concatenate([pcm, self._resampler.finish()])
        self._samples += len(pcm)
        return pcm
