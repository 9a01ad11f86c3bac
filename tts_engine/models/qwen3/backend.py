"""Qwen3-TTS under the engine's scheduler: each step is one frame for the most urgent job."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from sayline_core.audio.pcm import Pcm
from sayline_core.errors import Overloaded
from tts_engine.engine.admission import StepPace
from tts_engine.engine.backend import Backend, Job, Progress
from tts_engine.engine.lead_in import NO_AUDIO
from tts_engine.interface import REFERENCE_RATE, Reference, Sampling, Voices
from tts_engine.models.common import LengthGuard, conclude
from tts_engine.models.qwen3.model import FRAME_SAMPLES, SAMPLE_RATE, Generation, Model
from tts_engine.text import Piece, speech_length

_FRAME_S = FRAME_SAMPLES / SAMPLE_RATE
# Each chunk costs a pass of the codec over its lead-in too, so small ones are costly. Later
# chunks are as long as all before them, which is what the listener has to play meanwhile.
_FIRST_CHUNK_FRAMES = 4
_CHUNK_FRAMES = 8
# Speech takes about 15 characters a second. A reference that is far from that is mostly silence,
# or its transcript is of something else.
_USUAL_FRAMES_PER_CHAR = 0.85
_LIKELY_FRAMES_PER_CHAR = (0.55, 1.3)
# The guard allows more than the slowest, and two seconds on top for a breath.
_GUARD = LengthGuard(frames_per_char=2, extra_frames=25)
# The model is not allowed to stop sooner. If it stops then, it has said nothing.
_MIN_FRAMES = 2
# Each slot may have a cache parked on the GPU.
_MAX_SLOTS = 8
_WARM_UP_TEXT = "Warming up takes about one sentence of this length."
_WARM_UP_FRAMES = 32


@dataclass(frozen=True)
class _Voice:
    speaker: Any
    # The model does not say which word it has reached, so that is judged by the reference's pace.
    frames_per_char: float


@dataclass(eq=False)
class _Work:
    generation: Generation
    likely_frames: float
    # How many frames there will be when the next chunk is due.
    due_frames: int
    made_frames: int = 0
    given_frames: int = 0


class Qwen3Backend(Backend):
    name = "qwen3"
    voices = Voices(cloners=(name,))
    batch_size = 1
    # With its guard and the longest reference, it just fits the model's context.
    piece_limit = 300
    on_gpu = True

    def __init__(self, model: Model, slots: int | None = None) -> None:
        self._model = model
        self._work: dict[Job, _Work] = {}
        self.setup = model.setup
        self.headroom = pace = StepPace(0, self._warm_up(), _FRAME_S, self.batch_size)
        self.slots = slots or max(1, sum(pace.allows(n + 1, 0) for n in range(_MAX_SLOTS)))

    def sample_rate(self, voice: str) -> int:
        return SAMPLE_RATE

    def memory_bytes(self) -> int:
        return self._model.used_bytes()

    def clone(self, reference: Reference, pcm: Pcm) -> _Voice:
        try:
            speaker = self._model.clone(pcm, reference.transcript)
        except torch.OutOfMemoryError as error:
            raise Overloaded("the engine has no memory to clone a voice; try again soon") from error
        if not (length := speech_length(reference.transcript.strip())):
            return _Voice(speaker, _USUAL_FRAMES_PER_CHAR)
        pace = len(pcm) / REFERENCE_RATE / _FRAME_S / length
        return _Voice(speaker, float(np.clip(pace, *_LIKELY_FRAMES_PER_CHAR)))

    def start(self, job: Job, min_frames: int = _MIN_FRAMES) -> bool:
        text, length = job.piece.text, speech_length(job.piece.text)
        guard = _GUARD.max_frames(length)
        max_frames = min(guard, job.sampling.max_tokens or guard)
        generation = self._model.begin(
            text, job.prompt.speaker, job.language, job.sampling, min_frames, max_frames
        )
        first = _FIRST_CHUNK_FRAMES if job.first_chunk_frames is None else job.first_chunk_frames
        self._work[job] = _Work(
            generation, length * job.prompt.frames_per_char, first or _CHUNK_FRAMES
        )
        return True

    def step(self, jobs: Sequence[Job]) -> list[Progress]:
        return [progress for job in jobs if (progress := self._advance(job))]

    def release(self, job: Job) -> None:
        if work := self._work.pop(job, None):
            self._model.end(work.generation)

    def _advance(self, job: Job) -> Progress | None:
        work = self._work[job]
        try:
            if not self._model.advance(work.generation, job.stop_token_ids):
                return self._conclude(job, work)
            work.made_frames += 1
            return self._give(job, work) if work.made_frames == work.due_frames else None
        except torch.OutOfMemoryError:
            # A generator that has raised cannot be stepped again. The other jobs are unharmed.
            self.release(job)
            error = Overloaded("the engine has run out of memory")
            return Progress(job, NO_AUDIO, 0, done=True, error=error)

    def _give(self, job: Job, work: _Work) -> Progress:
        frames = work.made_frames - work.given_frames
        progress = Progress(
            job,
            self._model.decode(work.generation, frames) if frames else NO_AUDIO,
            0,
            input_tokens=0 if work.given_frames else work.generation.prompt_tokens,
            output_tokens=frames,
            expected_s=work.likely_frames * _FRAME_S,
        )
        work.given_frames = work.made_frames
        work.due_frames += min(work.made_frames, _CHUNK_FRAMES)
        return progress

    def _conclude(self, job: Job, work: _Work) -> Progress:
        last = self._give(job, work)
        self.release(job)
        cut_off = work.made_frames == work.generation.max_frames
        return conclude(last, cut_off=cut_off, silent=work.made_frames <= _MIN_FRAMES)

    def _warm_up(self) -> float:
        """Do once all that serving does, since first runs are slow. Returns a frame's time."""
        noise = np.random.default_rng(0).integers(-1000, 1000, 3 * REFERENCE_RATE, np.int16)
        voice = _Voice(self._model.clone(noise, _WARM_UP_TEXT), _USUAL_FRAMES_PER_CHAR)
        self._time_frame(voice, count=2)
        return min(self._time_frame(voice, count=1) for _ in range(2))

    def _time_frame(self, voice: _Voice, count: int) -> float:
        sampling = Sampling(max_tokens=_WARM_UP_FRAMES, seed=0)
        jobs = [Job(Piece(_WARM_UP_TEXT, 0), "", sampling, voice) for _ in range(count)]
        began = time.perf_counter()
        for job in jobs:
            self.start(job, _WARM_UP_FRAMES)  # after noise it might stop at once
        while self._work:
            for progress in self.step(list(self._work)):
                if progress.error:
                    raise progress.error
        return (time.perf_counter() - began) / (count * _WARM_UP_FRAMES)
