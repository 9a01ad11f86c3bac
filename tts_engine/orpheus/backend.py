"""Joins a token runner to the SNAC decoder: each step is one frame for every job."""

import math
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from tts_engine.backend import Backend, Job, OutOfMemory, Progress
from tts_engine.interface import MAX_VOICE_CHARS, Notice, Pcm, SpeechError
from tts_engine.orpheus.family import LAYOUT, Family
from tts_engine.orpheus.prompt import Encode, build_prompt
from tts_engine.snac.decoder import FRAME_SAMPLES, SAMPLE_RATE, CodeStream, StreamingDecoder
from tts_engine.text import speech_length
from tts_engine.token_runner import NoFrame, Stepped, TokenRequest, TokenRunner

# Servers that run Orpheus in production keep a request under 280 to 300 characters.
PIECE_LIMIT = 280
# Speech takes about 5 tokens a character, and 9 in the slowest voice. The guard allows more than
# that, and two seconds on top for a breath.
_USUAL_FRAMES_PER_CHAR = 5 / LAYOUT.slots
_GUARD_TOKENS_PER_CHAR = 12
_GUARD_EXTRA_TOKENS = 168
# A laugh takes longer than its tag would to read out: about this many characters longer.
_TAG_CHARS = 12
# How much text a voice's pace is judged by. It is more than any one piece, tags and all.
_PACE_CHARS = 1000
_SILENCE = np.empty(0, np.int16)

_T = TypeVar("_T")


def guard_tokens(length: int) -> int:
    """The most tokens that a piece of this `speech_length` is allowed."""
    return length * _GUARD_TOKENS_PER_CHAR + _GUARD_EXTRA_TOKENS


def longest_context(family: Family) -> int:
    """The longest piece's guard, and its prompt at the worst rate of a token a byte."""
    prompt_chars = PIECE_LIMIT + MAX_VOICE_CHARS * family.voices.described
    return guard_tokens(PIECE_LIMIT) + 4 * prompt_chars


@dataclass(eq=False)
class _Work:
    job: Job
    request: TokenRequest
    audio: CodeStream
    length: int
    # The frame that is waiting for the decoder.
    frame: list[int] | None = None
    # Why there will be no more frames, once the runner has been freed of the request.
    ending: NoFrame | SpeechError | None = None


class OrpheusBackend(Backend):
    piece_limit = PIECE_LIMIT

    def __init__(
        self,
        family: Family,
        encode: Encode,
        runner: TokenRunner,
        decoder: StreamingDecoder,
        *,
        seats: int,
        batch_size: int,
        used_bytes: Callable[[], int],
    ) -> None:
        self.name, self.voices = family.name, family.voices
        self.seats, self.batch_size = seats, batch_size
        self._family = family
        self._encode = encode
        self._runner = runner
        self._decoder = decoder
        self._used_bytes = used_bytes
        self._work: dict[Job, _Work] = {}
        # The model does not say which word it has reached, so that is judged by each voice's pace.
        self._frames_per_char = dict.fromkeys(family.voices.names, _USUAL_FRAMES_PER_CHAR)

    def sample_rate(self, voice: str) -> int:
        return SAMPLE_RATE

    def memory_bytes(self) -> int:
        return self._used_bytes()

    def start(self, job: Job) -> bool:
        family, sampling, text = self._family, job.sampling, job.piece.text
        length = speech_length(text) + _TAG_CHARS * sum(map(text.count, family.voices.tags))
        prompt = build_prompt(self._encode, family, job.voice, text)
        most = min(guard_tokens(length), self._runner.context - len(prompt))
        max_frames = max(1, min(most, sampling.max_tokens or most) // LAYOUT.slots)
        pace = self._frames_per_char.get(job.voice, _USUAL_FRAMES_PER_CHAR)
        request = TokenRequest(
            prompt,
            max_frames,
            temperature=_given(sampling.temperature, family.temperature),
            top_p=_given(sampling.top_p, family.top_p),
            top_k=_given(sampling.top_k, 0),
            repetition_penalty=_given(sampling.repetition_penalty, family.repetition_penalty),
            seed=_given(sampling.seed, secrets.randbits(63)),
            min_frames=min(family.min_frames, max_frames),
            likely_frames=math.ceil(length * pace),
        )
        if not self._runner.add(request):
            return False
        self._work[job] = _Work(job, request, self._decoder.open(request.seed), length)
        return True

    def step(self, jobs: Sequence[Job]) -> list[Progress]:
        works = [self._work[job] for job in jobs]
        try:
            self._generate([w for w in works if not w.frame and not w.ending])
            # The end of a piece is flushed by steps with no frame, in the same batch as the rest.
            decoding = [w for w in works if w.frame or (w.ending and w.audio.owed_samples)]
            audio = self._decoder.decode([w.audio for w in decoding], [w.frame for w in decoding])
        except torch.OutOfMemoryError as error:
            raise OutOfMemory from error
        made = dict(zip(decoding, audio, strict=True))

        progress = []
        for work in works:
            work.frame = None
            pcm = made.get(work, _SILENCE)
            if work.ending and not work.audio.owed_samples:
                progress.append(self._conclude(work, pcm))
            elif len(pcm):
                progress.append(self._carry_on(work, pcm))
        return progress

    def release(self, job: Job) -> None:
        if work := self._work.pop(job, None):
            if not work.ending:
                self._runner.abort(work.request)
            self._decoder.close(work.audio)

    def close(self) -> None:
        self._runner.close()

    def _generate(self, works: list[_Work]) -> None:
        results: list[Stepped] = self._runner.step([w.request for w in works]) if works else []
        for work, result in zip(works, results, strict=True):
            if isinstance(result, list):
                work.frame = result
                if work.audio.frames + 1 == work.request.max_frames:
                    work.ending = NoFrame.CUT_OFF
            elif result is not NoFrame.NOT_YET:
                work.ending = result
            if work.ending:
                self._runner.abort(work.request)

    def _carry_on(self, work: _Work, pcm: Pcm) -> Progress:
        chars = len(work.job.piece.text)
        spoken = chars * work.audio.given_samples // (work.request.likely_frames * FRAME_SAMPLES)
        return Progress(work.job, pcm, min(spoken, chars - 1))

    def _conclude(self, work: _Work, pcm: Pcm) -> Progress:
        job, last = work.job, self._carry_on(work, pcm)._replace(done=True)
        self.release(job)
        if isinstance(work.ending, SpeechError):
            return last._replace(error=work.ending)
        if work.ending is NoFrame.CUT_OFF:
            notice = Notice("length_guard", f"the model ran on after {job.quoted}, and was cut off")
            return last._replace(notice=notice)
        if not work.audio.frames:
            notice = Notice("no_audio", f"the model made no sound for {job.quoted}")
            return last._replace(notice=notice)
        if pace := self._frames_per_char.get(job.voice):
            weight = work.length / _PACE_CHARS  # a short reply is mostly pause, and says little
            self._frames_per_char[job.voice] += weight * (work.audio.frames / work.length - pace)
        return last._replace(spoken_chars=len(job.piece.text))


def _given(value: _T | None, default: _T) -> _T:
    return default if value is None else value
