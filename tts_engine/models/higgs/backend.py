"""Joins Higgs's LLM to the vocoder: each step is one row for every job."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch

from sayline_core.audio.pcm import Pcm, to_pcm
from sayline_core.errors import InvalidRequest, Overloaded
from tts_engine.engine.backend import Backend, Job, OutOfMemory, Progress
from tts_engine.interface import Reference, Voices
from tts_engine.models.common import LengthGuard, conclude, length_with_tags
from tts_engine.models.higgs.codec import FRAME_SAMPLES, SAMPLE_RATE, Codec
from tts_engine.models.higgs.delay import CODEBOOKS, DELAY_ROWS, Codes
from tts_engine.models.higgs.llm import CONTEXT, Llm
from tts_engine.models.higgs.prompt import SOUNDS, Prompt, Prompter, Speaker
from tts_engine.models.higgs.speaker_cache import (
    DESCRIPTIONS,
    SAMPLE_SEED,
    SAMPLE_TEXT,
    SpeakerCache,
    described,
)
from tts_engine.models.higgs.vocoder import FrameStream, vocode
from tts_engine.models.higgs.writer import Generation, Settings, write_rows

# In frames a character. A recording outside this range is mostly pause, or is not all there.
_USUAL_PACE, _QUICKEST_PACE, _SLOWEST_PACE = 1.5, 1.0, 2.5
# The guard allows more than the slowest voice takes, and two seconds on top for a breath.
_GUARD = LengthGuard(frames_per_char=4, extra_frames=50)
_SILENCE = np.empty(0, np.float32)


@dataclass(eq=False)
class _Work:
    job: Job
    speaker: Speaker
    generation: Generation
    audio: FrameStream
    # The frames so far, while the generation is a described voice's reference sample.
    sample: list[Codes] | None
    reported_rows: int = 0


class HiggsBackend(Backend):
    name = "higgs"
    voices = Voices(tuple(DESCRIPTIONS), described=True, tags=tuple(SOUNDS), cloners=(name,))
    # With its guard, a piece this long fits the context beside any recording.
    piece_limit = 280

    def __init__(
        self,
        llm: Llm,
        codec: Codec,
        prompter: Prompter,
        settings: Settings,
        used_bytes: Callable[[], int],
    ) -> None:
        self.slots, self.batch_size = llm.slots, llm.batch_size
        self._llm = llm
        self._codec = codec
        self._prompter = prompter
        self._settings = settings
        self._used_bytes = used_bytes
        self._speakers = SpeakerCache()
        self._work: dict[Job, _Work] = {}

    def sample_rate(self, voice: str) -> int:
        return SAMPLE_RATE

    def memory_bytes(self) -> int:
        return self._used_bytes()

    def clone(self, reference: Reference, pcm: Pcm) -> Speaker:
        if len(pcm) < FRAME_SAMPLES:
            raise InvalidRequest("the recording is too short to clone", "voice")
        try:
            frames = self._codec.encode(np.divide(pcm, 32768, dtype=np.float32))
        except torch.OutOfMemoryError as error:
            raise Overloaded("the engine is short of memory; try again soon") from error
        speaker = Speaker(frames=frames, transcript=reference.transcript)
        if len(self._prompter.build(speaker, "Hello.").ids) > CONTEXT // 2:
            raise InvalidRequest("the recording and its transcript are too long to clone", "voice")
        return speaker

    def start(self, job: Job) -> bool:
        speaker = job.prompt or self._speakers.find(job.voice)
        # Room is claimed now for the longest reference sample, so that no job waits half-way.
        prompt, max_frames = self._prompt_for(job, speaker or _longest_sample(job.voice))
        slot = self._llm.open(len(prompt.ids) + max_frames + DELAY_ROWS)
        if slot is None:
            return False
        sample: list[Codes] | None = None
        if speaker:
            generation = self._new_generation(job, slot, prompt, max_frames)
        else:
            speaker, sample = described(job.voice), []
            prompt = self._prompter.build(speaker, SAMPLE_TEXT)
            max_frames = _max_frames(SAMPLE_TEXT)
            generation = Generation(slot, prompt, self._settings, SAMPLE_SEED, max_frames)
        audio = FrameStream(job.first_chunk_frames)
        self._work[job] = _Work(job, speaker, generation, audio, sample)
        return True

    def step(self, jobs: Sequence[Job]) -> list[Progress]:
        works = [self._work[job] for job in jobs]
        # After a step whose vocoder ran out of memory, some have had their row already.
        writing = {w.generation: w for w in works if not (w.audio.closed or w.audio.due_frames)}
        try:
            for generation, frame in write_rows(self._llm, list(writing)).items():
                self._receive(writing[generation], frame)
            chunks = vocode(self._codec, [work.audio for work in works])
        except torch.OutOfMemoryError as error:
            raise OutOfMemory from error
        return [
            self._report(work, to_pcm(chunks.get(work.audio, _SILENCE)))
            for work in works
            if work.audio in chunks or work.audio.closed
        ]

    def release(self, job: Job) -> None:
        if work := self._work.pop(job, None):
            self._llm.close(work.generation.slot)

    def _prompt_for(self, job: Job, speaker: Speaker) -> tuple[Prompt, int]:
        """The prompt, and the most frames that may follow it."""
        prompt = self._prompter.build(speaker, job.piece.text)
        max_rows = min(CONTEXT - len(prompt.ids), job.sampling.max_tokens or CONTEXT)
        return prompt, max(1, min(_max_frames(job.piece.text), max_rows - DELAY_ROWS))

    def _new_generation(self, job: Job, slot: int, prompt: Prompt, max_frames: int) -> Generation:
        settings = self._settings.overridden(asdict(job.sampling))
        seed = secrets.randbits(63) if job.sampling.seed is None else job.sampling.seed
        return Generation(slot, prompt, settings, seed, max_frames)

    def _receive(self, work: _Work, frame: Codes | None) -> None:
        job, generation = work.job, work.generation
        if frame is not None:
            (work.audio.add if work.sample is None else work.sample.append)(frame)
        if not (generation.ended or generation.cut_off):
            return
        if work.sample is None:
            work.audio.close()
        else:
            work.speaker = self._speakers.add(job.voice, work.sample if generation.ended else [])
            work.generation = self._new_generation(
                job, generation.slot, *self._prompt_for(job, work.speaker)
            )
            work.sample = None

    def _report(self, work: _Work, pcm: Pcm) -> Progress:
        job, generation = work.job, work.generation
        likely_frames = length_with_tags(job.piece.text, SOUNDS) * _pace(work.speaker)
        progress = Progress(
            job,
            pcm,
            0,
            done=work.audio.closed,
            input_tokens=0 if work.reported_rows else len(generation.prompt.ids),
            output_tokens=generation.rows - work.reported_rows,
            expected_s=likely_frames * FRAME_SAMPLES / SAMPLE_RATE,
        )
        work.reported_rows = generation.rows
        if not progress.done:
            return progress
        self.release(job)
        return conclude(progress, cut_off=generation.cut_off, silent=not work.audio.given_frames)


def _max_frames(text: str) -> int:
    return _GUARD.max_frames(length_with_tags(text, SOUNDS))


def _pace(speaker: Speaker) -> float:
    if speaker.frames is None or not speaker.transcript:
        return _USUAL_PACE
    pace = len(speaker.frames) / length_with_tags(speaker.transcript, SOUNDS)
    return min(max(pace, _QUICKEST_PACE), _SLOWEST_PACE)


def _longest_sample(voice: str) -> Speaker:
    frames = np.zeros((_max_frames(SAMPLE_TEXT), CODEBOOKS), np.int64)
    return replace(described(voice), frames=frames, transcript=SAMPLE_TEXT)
