"""Joins a token runner to the SNAC decoder: each step is one frame for every job."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from tts_engine.backend import Job, Progress
from tts_engine.interface import Notice, Samples, Sampling, to_pcm
from tts_engine.orpheus.prompt import LAYOUT, VOICES, Encode, build_prompt
from tts_engine.snac.decoder import FRAME_SAMPLES, SAMPLE_RATE, CodeStream, StreamingDecoder
from tts_engine.text import Piece, speech_length
from tts_engine.token_runner import TokenRequest, TokenRunner

# Servers that run Orpheus in production keep a request under 280 to 300 characters.
PIECE_LIMIT = 280
# Speech takes about 5 tokens a character, and 9 in the slowest voice. The guard allows more than
# that, and two seconds on top for a breath or a laugh.
_USUAL_TOKENS_PER_CHAR = 5.0
_GUARD_TOKENS_PER_CHAR = 12
_GUARD_EXTRA_TOKENS = 168

_T = TypeVar("_T")


def guard_tokens(length: int) -> int:
    """The most tokens that a piece of this `speech_length` is allowed."""
    return length * _GUARD_TOKENS_PER_CHAR + _GUARD_EXTRA_TOKENS


@dataclass
class _Work:
    request: TokenRequest
    audio: CodeStream
    expected_samples: float
    made_samples: int = 0


class OrpheusBackend:
    name = "orpheus"
    piece_limit = PIECE_LIMIT

    def __init__(
        self, encode: Encode, runner: TokenRunner, decoder: StreamingDecoder, seats: int
    ) -> None:
        self.voices: Mapping[str, int] = dict.fromkeys(VOICES, SAMPLE_RATE)
        self.seats = self.batch_size = seats
        self._encode = encode
        self._runner = runner
        self._decoder = decoder
        self._work: dict[Job, _Work] = {}
        # The model does not say which word it has reached, so that is judged by each voice's pace.
        usual = _USUAL_TOKENS_PER_CHAR / LAYOUT.slots * FRAME_SAMPLES
        self._samples_per_char = dict.fromkeys(VOICES, usual)

    def warm_up(self) -> None:
        """Speak a few frames, so that the first caller pays for nothing that happens only once."""
        job = Job(Piece("Hello.", 0), VOICES[0], Sampling(max_tokens=LAYOUT.slots * 2, seed=0))
        self.start(job)
        while job in self._work:
            self.step([job])

    def start(self, job: Job) -> bool:
        sampling, length = job.sampling, speech_length(job.piece.text)
        prompt = build_prompt(self._encode, job.voice, job.piece.text)
        most = min(guard_tokens(length), self._runner.context - len(prompt))
        request = TokenRequest(
            prompt,
            max_frames=max(1, min(most, sampling.max_tokens or most) // LAYOUT.slots),
            temperature=_given(sampling.temperature, 0.6),
            top_p=_given(sampling.top_p, 0.8),
            top_k=_given(sampling.top_k, 0),
            repetition_penalty=_given(sampling.repetition_penalty, 1.1),
            seed=_given(sampling.seed, secrets.randbits(63)),
        )
        if not self._runner.add(request):
            return False
        expected = length * self._samples_per_char[job.voice]
        self._work[job] = _Work(request, self._decoder.open(request.seed), expected)
        return True

    def step(self, jobs: Sequence[Job]) -> list[Progress]:
        work = self._work
        frames = self._runner.step([work[job].request for job in jobs])
        going = {job: frame for job, frame in zip(jobs, frames, strict=True) if frame is not None}
        decoded = self._decoder.decode([work[job].audio for job in going], list(going.values()))
        audio = dict(zip(going, decoded, strict=True))

        ending = [
            job
            for job in jobs
            if job not in going or work[job].audio.frames == work[job].request.max_frames
        ]
        tails = self._decoder.finish([work[job].audio for job in ending])
        last = [
            self._conclude(job, audio.pop(job, None), tail)
            for job, tail in zip(ending, tails, strict=True)
        ]
        return last + [self._carry_on(job, new) for job, new in audio.items() if len(new)]

    def release(self, job: Job) -> None:
        if work := self._work.pop(job, None):
            self._runner.abort(work.request)
            self._decoder.close(work.audio)

    def _carry_on(self, job: Job, samples: Samples) -> Progress:
        work, chars = self._work[job], len(job.piece.text)
        work.made_samples += len(samples)
        spoken = int(chars * work.made_samples / work.expected_samples)
        return Progress(job, to_pcm(samples), min(spoken, chars - 1))

    def _conclude(self, job: Job, unstopped: Samples | None, tail: Samples) -> Progress:
        """`unstopped` is the audio of a last frame that the model would have gone on from."""
        samples = self._work[job].audio.frames * FRAME_SAMPLES
        progress = self._carry_on(job, tail if unstopped is None else np.append(unstopped, tail))
        self.release(job)
        if unstopped is not None:
            notice = Notice("length_guard", f"the model ran on after {job.quoted}, and was cut off")
            return replace(progress, done=True, notice=notice)
        if not samples:
            notice = Notice("no_audio", f"the model made no sound for {job.quoted}")
            return replace(progress, done=True, notice=notice)
        pace = samples / speech_length(job.piece.text)
        self._samples_per_char[job.voice] += 0.2 * (pace - self._samples_per_char[job.voice])
        return replace(progress, done=True, spoken_chars=len(job.piece.text))


def _given(value: _T | None, default: _T) -> _T:
    return default if value is None else value
