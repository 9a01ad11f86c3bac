"""Joins a token runner to the SNAC decoder: each step is one frame for every job."""

import math
import secrets
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import torch
from snac import SNAC

from sayline_core.audio.pcm import Pcm
from sayline_core.errors import EngineError, InvalidRequest
from tts_engine.engine.backend import Backend, Job, OutOfMemory, Progress
from tts_engine.engine.lead_in import NO_AUDIO, find_onset
from tts_engine.interface import MAX_REFERENCE_S, MAX_VOICE_CHARS, Reference, Sampling
from tts_engine.models.common import conclude, length_with_tags
from tts_engine.models.orpheus.family import LAYOUT, Family
from tts_engine.models.orpheus.prompt import Encode, build_prompt, build_turn
from tts_engine.nn.snac.decoder import FRAME_SAMPLES, SAMPLE_RATE, CodeStream, Decoder
from tts_engine.runners.interface import NoFrame, Stepped, TokenRequest, TokenRunner
from tts_engine.text import Piece, Reading

# Servers that run Orpheus in production keep a request under 280 to 300 characters.
PIECE_LIMIT = 280
# Speech takes about 5 tokens a character, and 9 in the slowest voice. The guard allows more than
# that, and two seconds on top for a breath.
_USUAL_FRAMES_PER_CHAR = 5 / LAYOUT.frame_size
_GUARD_TOKENS_PER_CHAR = 12
_GUARD_EXTRA_TOKENS = 168
# How much text a voice's pace is judged by. It is more than any one piece, tags and all.
_PACE_CHARS = 1000
# How many frames a listener who can wait is given at once.
_RELAXED_FRAMES = 6
_SILENCE_TEXT = "Hello, how can I help you today?"
_MAX_LEAD_IN_FRAMES = 24
_END_OF_AI_TURN = 128262
_FRAME_S = FRAME_SAMPLES / SAMPLE_RATE
# At the usual context, attention is half of a stream's cost, and it grows with the context.
_TOKENS_PER_STREAM_COST = 640

_T = TypeVar("_T")


def guard_tokens(length: int) -> int:
    """The most tokens that a piece of this `speech_length` is allowed."""
    return length * _GUARD_TOKENS_PER_CHAR + _GUARD_EXTRA_TOKENS


def longest_context(family: Family) -> int:
    """The longest piece's guard, and its prompt at the worst rate of a token a byte."""
    prompt_chars = PIECE_LIMIT + MAX_VOICE_CHARS * family.voices.described
    example_frames = math.ceil(MAX_REFERENCE_S * SAMPLE_RATE / FRAME_SAMPLES)
    example_tokens = example_frames * LAYOUT.frame_size * bool(family.voices.cloners)
    return guard_tokens(PIECE_LIMIT) + 4 * prompt_chars + example_tokens


@dataclass(eq=False, slots=True)
class _Work:
    job: Job
    request: TokenRequest
    audio: CodeStream
    length: int
    # The frame that is waiting for the decoder.
    frame: list[int] | None = None
    # Why there will be no more frames, once the runner has been freed of the request.
    ending: NoFrame | EngineError | None = None
    # Each step's audio that has not been given out, and the tokens that have not been reported.
    pcm: list[Pcm] = field(default_factory=list)
    input_tokens: int = 0
    output_tokens: int = 0


class OrpheusBackend(Backend):
    piece_limit = PIECE_LIMIT
    frame_s = _FRAME_S
    # Rounding differs with a batch's size. With this, a piece that has a seed is stepped alone.
    exact_seeds = False

    def __init__(
        self,
        family: Family,
        encode: Encode,
        runner: TokenRunner,
        decoder: Decoder,
        snac: SNAC,
        *,
        slots: int,
        batch_size: int,
        used_bytes: Callable[[], int],
    ) -> None:
        self.name, self.voices = family.name, family.voices
        self.slots, self.batch_size = slots, batch_size
        self._family = family
        self._encode = encode
        self._runner = runner
        self.decoder = decoder
        self._snac = snac
        self._used_bytes = used_bytes
        self._work: dict[Job, _Work] = {}
        self._relaxed: Container[Job] = ()
        # By voice: frames of its own lead-in to put in the prompt, and its pace with the lead-in,
        # by which room is set aside in the cache.
        self._silence: dict[str, list[int]] = {}
        self._frames_per_char = dict.fromkeys(family.voices.names, _USUAL_FRAMES_PER_CHAR)

    def sample_rate(self, voice: str) -> int:
        return SAMPLE_RATE

    def memory_bytes(self) -> int:
        return self._used_bytes()

    def reading(self, voice: str) -> Reading:
        return Reading(self._family.language_of(voice), self.voices.tags)

    def cost(self, prompt: list[int]) -> float:
        return 1 + len(prompt) / _TOKENS_PER_STREAM_COST

    def clone(self, reference: Reference, pcm: Pcm) -> list[int]:
        """The recording as the turn that the model would have spoken, to go before a prompt."""
        if not reference.transcript.strip():
            raise InvalidRequest("Orpheus needs the words of a recording to clone it", "voice")
        with torch.inference_mode():  # on the CPU, so that calls lose none of the GPU
            coarse, middle, fine = self._snac.encode(torch.tensor(pcm)[None, None] / 32768)
        halves = torch.cat([middle.view(-1, 2, 1), fine.view(-1, 2, 2)], dim=2)
        frames = torch.cat([coarse.view(-1, 1), halves.flatten(1)], dim=1).tolist()
        turn = build_turn(self._encode, reference.transcript)
        return [*turn, *LAYOUT.token_ids(frames), LAYOUT.stop_id, _END_OF_AI_TURN]

    def start(self, job: Job) -> bool:
        family, sampling, text = self._family, job.sampling, job.piece.text
        length = length_with_tags(text, family.voices.tags)
        prompt = self._prompt(job, length)
        most = min(guard_tokens(length), self._runner.context - len(prompt))
        max_frames = max(1, min(most, sampling.max_tokens or most) // LAYOUT.frame_size)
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
            shared_tokens=len(job.prompt or ()),
        )
        if not self._runner.add(request):
            return False
        audio = self.decoder.open(request.seed)
        self._work[job] = _Work(job, request, audio, length, input_tokens=len(prompt))
        return True

    def relax(self, jobs: Container[Job]) -> None:
        self._relaxed = jobs

    def step(self, jobs: Sequence[Job]) -> list[Progress]:
        works = [self._work[job] for job in jobs]
        try:
            for batch in self._batches(works):
                self._generate([w for w in batch if not w.frame and not w.ending])
                self._decode(batch)
        except torch.OutOfMemoryError as error:
            raise OutOfMemory from error

        progress = []
        for work in works:
            if work.ending and not work.audio.owed_samples:
                progress.append(self._conclude(work))
            # The first steps have no audio yet, but are reported too, since the engine times them.
            elif len(work.pcm) >= (_RELAXED_FRAMES if work.job in self._relaxed else 1):
                progress.append(self._carry_on(work))
        return progress

    def release(self, job: Job) -> None:
        if work := self._work.pop(job, None):
            if not work.ending:
                self._runner.abort(work.request)
            self.decoder.close(work.audio)

    def close(self) -> None:
        self._runner.close()

    def learn_silence(self, max_frames: int) -> None:
        """Have each named voice's prompts end with frames of its own lead-in.

        The model reads those in one pass, where it would have taken a step to make each. Call this
        before any job has started.
        """
        for voice in self.voices.names:
            job = Job(Piece(_SILENCE_TEXT, 0), voice, Sampling(seed=0))
            if not self.start(job):
                continue
            frames: list[list[int]] = []
            work, onset = self._work[job], None
            while onset is None and not work.ending and len(frames) < _MAX_LEAD_IN_FRAMES:
                self._generate([work])
                frames += [work.frame] if work.frame else []
                self._decode([work])
                onset = find_onset(np.concatenate(work.pcm or [NO_AUDIO]), SAMPLE_RATE)
            self.release(job)
            # The frame before the onset is left out, since it has begun to lead into the words.
            quiet = frames[: min(max_frames, max(0, (onset or 0) // FRAME_SAMPLES - 1))]
            self._silence[voice] = LAYOUT.token_ids(quiet)

    def _prompt(self, job: Job, length: int) -> list[int]:
        if job.prompt is None:
            turn = build_prompt(self._encode, self._family, job.voice, job.piece.text)
            return [*turn, *self._silence.get(job.voice, ())]
        prompt = [*job.prompt, *build_turn(self._encode, job.piece.text)]
        if len(prompt) + length * _USUAL_FRAMES_PER_CHAR * LAYOUT.frame_size > self._runner.context:
            raise InvalidRequest(
                f"the voice's recording leaves no room to speak in a context of "
                f"{self._runner.context} tokens; register a shorter one",
                "voice",
            )
        return prompt

    def _batches(self, works: list[_Work]) -> list[list[_Work]]:
        if not self.exact_seeds:
            return [works]
        alone = [[work] for work in works if work.job.sampling.seed is not None]
        return [[work for work in works if work.job.sampling.seed is None], *alone]

    def _generate(self, works: list[_Work]) -> None:
        results: list[Stepped] = self._runner.step([w.request for w in works]) if works else []
        for work, result in zip(works, results, strict=True):
            stop_ids = work.job.stop_token_ids
            if not isinstance(result, list):
                work.ending = None if result is NoFrame.NOT_YET else result
            elif stop_ids and set(stop_ids) & set(LAYOUT.token_ids([result])):
                work.ending = NoFrame.STOPPED
            else:
                work.frame = result
                work.output_tokens += LAYOUT.frame_size
                if work.audio.frames + 1 == work.request.max_frames:
                    work.ending = NoFrame.CUT_OFF
            if work.ending:
                self._runner.abort(work.request)

    def _decode(self, works: list[_Work]) -> None:
        # The end of a piece is flushed by steps with no frame, in the same batch as the rest.
        works = [w for w in works if w.frame or (w.ending and w.audio.owed_samples)]
        audio = self.decoder.decode([w.audio for w in works], [w.frame for w in works])
        for work, pcm in zip(works, audio, strict=True):
            work.frame = None
            work.pcm.append(pcm)

    def _carry_on(self, work: _Work) -> Progress:
        progress = Progress(
            work.job,
            np.concatenate(work.pcm or [NO_AUDIO]),
            0,
            input_tokens=work.input_tokens,
            output_tokens=work.output_tokens,
            expected_s=work.length * _USUAL_FRAMES_PER_CHAR * _FRAME_S,
        )
        work.pcm, work.input_tokens, work.output_tokens = [], 0, 0
        return progress

    def _conclude(self, work: _Work) -> Progress:
        job, last = work.job, self._carry_on(work)._replace(done=True)
        self.release(job)
        if isinstance(work.ending, EngineError):
            return last._replace(error=work.ending)
        last = conclude(last, cut_off=work.ending is NoFrame.CUT_OFF, silent=not work.audio.frames)
        if not last.notice and (pace := self._frames_per_char.get(job.voice)):
            weight = work.length / _PACE_CHARS  # a short reply is mostly pause, and says little
            self._frames_per_char[job.voice] += weight * (work.audio.frames / work.length - pace)
        return last


def _given(value: _T | None, default: _T) -> _T:
    return default if value is None else value
