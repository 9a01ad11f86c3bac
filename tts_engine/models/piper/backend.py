"""Piper under the engine's scheduler: each core makes one job's chunk at a time."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from tts_engine.engine.admission import AudioPace
from tts_engine.engine.backend import Backend, Job, Progress, usable_cores
from tts_engine.interface import Voices
from tts_engine.models.piper.catalog import VoiceFiles
from tts_engine.models.piper.network import FIRST_CHUNKS
from tts_engine.models.piper.voice import Part, Voice
from tts_engine.text import Reading

logger = logging.getLogger(__name__)

_MAX_CORES = 8
# What the pace leaves to the calls themselves. Work in the background leaves them a whole core.
_CALLS_CORES = 0.6
# The spare slots let a call start while a response that has given way is ending its piece.
_SLOTS_PER_STREAM = 1.25
# A listener with this much audio in hand can wait for a whole sentence to be encoded.
_UNHURRIED_S = 0.6
# The steps that an utterance holds others up by, as it starts in a crowd, take about as long as
# making this much audio in full chunks.
_START_AUDIO_S = 7.0
_MIN_MARGIN_S, _MAX_MARGIN_S = 0.25, 0.55
# Beside no other job, beside one, and beside more. All add up to the same.
_FIRST_CHUNKS_IN_COMPANY = (FIRST_CHUNKS, (24, 32, 36), (48, 44))
_TRIAL = "Timing a voice takes about one sentence of this length."


class _Made(NamedTuple):
    """A chunk, and how long its thread took over it."""

    parts: list[Part]
    last: bool
    took_s: float


class PiperBackend(Backend):
    name = "piper"
    # The encoder takes a whole piece in one step, for which other callers wait.
    piece_limit = 300
    monolingual = True

    def __init__(self, files: Sequence[VoiceFiles], slots: int | None = None) -> None:
        self._voices = {voice.name: Voice(voice) for voice in files}
        self.voices = Voices(list(self._voices))
        cores = usable_cores()
        self.batch_size = min(cores, _MAX_CORES)
        self.background_size = max(1, cores - 1)
        self._threads = ThreadPoolExecutor(self.batch_size, "piper")  # ONNX Runtime frees the GIL
        self._work: dict[Job, Iterator[tuple[list[Part], bool]]] = {}
        # The chunks that are being made, or that wait for their job's next step.
        self._chunks: dict[Job, Future[_Made]] = {}
        cost = max(map(_time_voice, self._voices.values()))
        self.headroom = self._pace = AudioPace(cost, min(max(1, cores - _CALLS_CORES), _MAX_CORES))
        streams = self._pace.streams_at_start
        logger.info("Piper is fast enough for %d streams in real time", streams)
        self.slots = slots or math.ceil(_SLOTS_PER_STREAM * streams)
        self.start_margin_s = min(max(_START_AUDIO_S * cost, _MIN_MARGIN_S), _MAX_MARGIN_S)

    def sample_rate(self, voice: str) -> int:
        return self._voices[voice].sample_rate

    def reading(self, voice: str) -> Reading:
        return Reading(self._voices[voice].language)

    def start(self, job: Job) -> bool:
        speak = self._voices[job.voice].speak
        self._work[job] = speak(job.piece.text, job.sampling.seed, self._first_chunks(job))
        return True

    def step(self, jobs: Sequence[Job]) -> list[Progress]:
        """Ends with the first chunk, so that a short one never waits for a long one beside it."""
        for job in jobs:
            if job not in self._chunks:
                self._chunks[job] = self._threads.submit(_make, self._work[job], time.monotonic())
        wait([self._chunks[job] for job in jobs], return_when=FIRST_COMPLETED)
        # One that has found no free thread gives up its turn, as another may now be needier.
        self._chunks = {job: chunk for job, chunk in self._chunks.items() if not chunk.cancel()}
        progress, busy_s = [], 0.0
        for job in [job for job in jobs if job in self._chunks and self._chunks[job].done()]:
            (*parts, (pcm, chars)), done, took_s = self._chunks.pop(job).result()
            busy_s += took_s
            progress += [Progress(job, *part) for part in parts]
            progress.append(Progress(job, pcm, len(job.piece.text) if done else chars, done))
            if done:
                self.release(job)
        audio_s = sum(len(p.pcm) / self.sample_rate(p.job.voice) for p in progress)
        self._pace.note_audio(audio_s, busy_s)
        return progress

    def release(self, job: Job) -> None:
        self._work.pop(job, None)
        self._chunks.pop(job, None)

    def _first_chunks(self, job: Job) -> tuple[int, ...]:
        """In company a job may have to wait for a thread, so its first chunk must be longer."""
        if job.sampling.seed is not None:  # which must fix the samples, whatever the load
            return FIRST_CHUNKS
        if job.buffered_s >= _UNHURRIED_S:
            return ()
        return _FIRST_CHUNKS_IN_COMPANY[min(len(self._work), len(_FIRST_CHUNKS_IN_COMPANY) - 1)]


def _make(chunks: Iterator[tuple[list[Part], bool]], asked_at: float) -> _Made:
    parts, last = next(chunks)
    return _Made(parts, last, time.monotonic() - asked_at)


def _time_voice(voice: Voice) -> float:
    """A session's first run is slow, so the better of two counts."""
    return min(_time_trial(voice), _time_trial(voice))


def _time_trial(voice: Voice) -> float:
    """The processor time for a second of speech, which other programs' work does not add to."""
    began = time.thread_time()
    chunks = voice.speak(_TRIAL, seed=0, first_chunks=())
    samples = sum(len(pcm) for parts, _ in chunks for pcm, _ in parts)
    return (time.thread_time() - began) * voice.sample_rate / samples
