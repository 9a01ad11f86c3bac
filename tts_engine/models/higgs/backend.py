"""Joins Higgs's LLM to the vocoder: each step is one row for every job."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch

from sayline_core.audio.pcm import Pcm, to_pcm
from sayline_core.errors import InvalidRequest, Overloaded
from tts_engine.engine.backend import Backend, Job, OutOfMemory, Progress
from tts_engine.interface import Notice, Reference, Voices
from tts_engine.models.higgs.codec import FRAME_SAMPLES, SAMPLE_RATE, Codec
from tts_engine.models.higgs.delay import CODEBOOKS, DELAY_ROWS, Codes
from tts_engine.models.higgs.llm import CONTEXT, Llm
from tts_engine.models.higgs.prompt import SOUNDS, Prompt, Prompter, Speaker
from tts_engine.models.higgs.speaker_cache import (
    AUDITION_SEED,
    AUDITION_TEXT,
    DESCRIPTIONS,
    SpeakerCache,
    described,
)
from tts_engine.models.higgs.vocoder import FrameStream, vocode
from tts_engine.models.higgs.writer import Generation, Settings, write_rows
from tts_engine.text import speech_length

# In frames a character. A recording outside this range is mostly pause, or is not all there.
_USUAL_PACE, _QUICKEST_PACE, _SLOWEST_PACE = 1.5, 1.0, 2.5
# The guard allows more than the slowest voice takes, and two seconds on top for a breath.
_GUARD_FRAMES_PER_CHAR = 4
_GUARD_EXTRA_FRAMES = 50
# A laugh takes longer than its tag would to read out: about this many characters longer.
_TAG_CHARS = 12
_SILENCE = np.empty(0, np.float32)


@dataclass(eq=False)
class _Work:
    job: Job
    speaker: Speaker
    take: Generation
    audio: FrameStream
    # Its frames so far, while the take is an audition.
    audition: list[Codes] | None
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
        self._cast = SpeakerCache()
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
        speaker = job.prompt or self._cast.find(job.voice)
        # The room is claimed now for whatever an audition may give, so that no job waits half-way.
        prompt, max_frames = self._script(job, speaker or _longest_audition(job.voice))
        slot = self._llm.open(len(prompt.ids) + max_frames + DELAY_ROWS)
        if slot is None:
            return False
        audio = FrameStream(job.first_chunk_frames)
        if speaker:
            work = _Work(job, speaker, self._take(job, slot, prompt, max_frames), audio, None)
        else:
            speaker = described(job.voice)
            prompt = self._prompter.build(speaker, AUDITION_TEXT)
            take = Generation(slot, prompt, self._settings, AUDITION_SEED, _guard(AUDITION_TEXT))
            work = _Work(job, speaker, take, audio, [])
        self._work[job] = work
        return True

    def step(self, jobs: Sequence[Job]) -> list[Progress]:
        works = [self._work[job] for job in jobs]
        # After a step whose vocoder ran out of memory, some have had their row already.
        writing = {w.take: w for w in works if not (w.audio.closed or w.audio.due_frames)}
        try:
            for take, frame in write_rows(self._llm, list(writing)).items():
                self._receive(writing[take], frame)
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
            self._llm.close(work.take.slot)

    def _script(self, job: Job, speaker: Speaker) -> tuple[Prompt, int]:
        """The prompt, and the most frames that may follow it."""
        prompt = self._prompter.build(speaker, job.piece.text)
        max_rows = min(CONTEXT - len(prompt.ids), job.sampling.max_tokens or CONTEXT)
        return prompt, max(1, min(_guard(job.piece.text), max_rows - DELAY_ROWS))

    def _take(self, job: Job, slot: int, prompt: Prompt, max_frames: int) -> Generation:
        settings = self._settings.overridden(asdict(job.sampling))
        seed = secrets.randbits(63) if job.sampling.seed is None else job.sampling.seed
        return Generation(slot, prompt, settings, seed, max_frames)

    def _receive(self, work: _Work, frame: Codes | None) -> None:
        job, take = work.job, work.take
        if frame is not None:
            (work.audio.add if work.audition is None else work.audition.append)(frame)
        if not (take.ended or take.cut_off):
            return
        if work.audition is None:
            work.audio.close()
        else:
            work.speaker = self._cast.add(job.voice, work.audition if take.ended else [])
            work.take = self._take(job, take.slot, *self._script(job, work.speaker))
            work.audition = None

    def _report(self, work: _Work, pcm: Pcm) -> Progress:
        job, take, text = work.job, work.take, work.job.piece.text
        progress = Progress(
            job,
            pcm,
            0,
            done=work.audio.closed,
            input_tokens=0 if work.reported_rows else len(take.prompt.ids),
            output_tokens=take.rows - work.reported_rows,
            expected_s=_length(text) * _pace(work.speaker) * FRAME_SAMPLES / SAMPLE_RATE,
        )
        work.reported_rows = take.rows
        if not progress.done:
            return progress
        self.release(job)
        if take.cut_off:
            notice = Notice("length_guard", f"the model ran on after {job.quoted}, and was cut off")
        elif not work.audio.given_frames:
            notice = Notice("no_audio", f"the model made no sound for {job.quoted}")
        else:
            return progress._replace(spoken_chars=len(text))
        return progress._replace(notice=notice)


def _length(text: str) -> int:
    return speech_length(text) + _TAG_CHARS * sum(map(text.count, SOUNDS))


def _guard(text: str) -> int:
    return _length(text) * _GUARD_FRAMES_PER_CHAR + _GUARD_EXTRA_FRAMES


def _pace(speaker: Speaker) -> float:
    if speaker.frames is None or not speaker.transcript:
        return _USUAL_PACE
    pace = len(speaker.frames) / _length(speaker.transcript)
    return min(max(pace, _QUICKEST_PACE), _SLOWEST_PACE)


def _longest_audition(voice: str) -> Speaker:
    frames = np.zeros((_guard(AUDITION_TEXT), CODEBOOKS), np.int64)
    return replace(described(voice), frames=frames, transcript=AUDITION_TEXT)
