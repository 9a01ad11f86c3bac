"""One utterance as the scheduler sees it: its pieces, and its listener. No I/O, no clock."""

import math
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

import numpy as np

from sayline_core.errors import EngineError
from tts_engine.engine.backend import Job, Progress
from tts_engine.engine.omissions import notice_of, refusal_for
from tts_engine.engine.piece_audio import PieceAudio, SpeakingRate
from tts_engine.interface import LEAD_S, MIN_FIRST_SOUND_S, Chunk, Notice, SpeechRequest
from tts_engine.text import Reason, Splitter

# A listener counts as playing for this long after each report.
PLAYING_S = 0.6
# Text that ends in a full stop is spoken once nothing has followed it for this long.
TEXT_STALL_S = 0.2
# With less than this in hand, a listener would run dry while waiting for a sentence to end.
_HURRIED_S = 0.2
# A first chunk must outlast the next step, which may be a little slower than those before it, and
# leave a jitter buffer a packet and a fade. A step that took longer than the limit was a stall.
_STEP_SPREAD, _JITTER_BUFFER_S, _MAX_STEP_S = 1.25, 0.027, 0.1

Output = Chunk | Notice | EngineError


@dataclass(eq=False, slots=True)
class _Part:
    """A piece that has not all been given out, and the audio of it that is waiting its turn."""

    job: Job
    audio: PieceAudio
    held: list[Progress] = field(default_factory=list)
    begun: bool = False  # whether the model has given any of it
    done: bool = False
    # When it last had a step, and the longest that it has waited for one before its first sound.
    stepped_at: float = math.inf
    step_s: float = 0.0


@dataclass(eq=False, slots=True)
class Stream:
    # Its voice has been chosen.
    request: SpeechRequest
    sample_rate: int
    text: Splitter
    # What the back end made of the request's reference. Nothing is spoken until it has.
    prompt: Any = None
    # As its `Backend` has them.
    cost: float = 1.0
    frame_s: float = 0.0
    pace: SpeakingRate = field(default_factory=SpeakingRate)
    made_samples: int = 0
    played_samples: int = 0
    # Until when its listener counts as playing, without more news.
    playing_until: float = -math.inf
    # When the text will count as stalled. None once it does.
    stalls_at: float | None = None
    # When it last had a step in the background.
    served_at: float = -math.inf
    # Whether it is in the waiting line.
    is_waiting: bool = False
    _parts: list[_Part] = field(default_factory=list)
    _is_first: bool = True
    _spoken_chars: int = 0
    # Whether the text has changed since it last had no piece to give.
    _unread: bool = False
    _hurried: bool = False
    # When the words that are not yet in a piece began to arrive.
    _arriving_since: float = 0.0
    _reported_at: float = 0.0
    _has_chunk: bool = False
    # Since the last chunk.
    _input_tokens: int = 0
    _output_tokens: int = 0
    # The silence that is due before the next piece's sound.
    _pause_s: float = 0.0
    _noticed: set[Reason] = field(default_factory=set)

    @property
    def is_call(self) -> bool:
        return self.request.delivery == "call"

    @property
    def has_slot(self) -> bool:
        """Whether it has a slot of its own, for the piece that is next to be heard."""
        return self.request.delivery != "file"

    @property
    def jobs(self) -> list[Job]:
        return [part.job for part in self._parts if not part.done]

    @property
    def pieces_taken(self) -> int:
        """From the text, and not yet all given out."""
        return len(self._parts)

    @property
    def finished(self) -> bool:
        return not self._parts and self.text.finished and not self._awaits_prompt

    @property
    def has_credit(self) -> bool:
        return self.made_samples - self.played_samples < LEAD_S * self.sample_rate

    @property
    def is_sounding(self) -> bool:
        """Whether the next piece to be heard has got past its lead-in."""
        return bool(self._parts) and self._parts[0].audio.has_sound

    @property
    def is_mid_piece(self) -> bool:
        """Whether the model has given some of the next piece to be heard."""
        return bool(self._parts) and self._parts[0].begun

    @property
    def in_lead_in(self) -> bool:
        """Whether the model is at work on the next piece to be heard, which has no sound yet."""
        return bool(self._parts) and self._parts[0].begun and not self._parts[0].audio.has_sound

    @property
    def awaits_engine(self) -> bool:
        """As against waiting for text, or for its listener."""
        return self.is_waiting or self._awaits_prompt or (bool(self._parts) and self.has_credit)

    @property
    def hurried_at(self) -> float | None:
        """When a listener that sends no reports will have run low, while it waits for text."""
        waits = self.request.delivery == "stream" and not self._parts
        return self.playing_until - _HURRIED_S if waits else None

    def buffered_s(self, now: float) -> float:
        """How long until its listener runs dry."""
        if self.request.delivery == "call":
            left_s = (self.made_samples - self.played_samples) / self.sample_rate
            if now <= self.playing_until:
                left_s -= now - self._reported_at
            return left_s if left_s > 0 else 0.0
        return max(0.0, self.playing_until - now) if self.has_slot else math.inf

    def add_text(self, text: str, now: float) -> None:
        if self.text.is_caught_up:
            self._arriving_since = now
        self.text.add(text)
        self.stalls_at = now + TEXT_STALL_S
        self._unread = True

    def end_piece(self) -> None:
        self.text.end_piece()
        self._unread = True

    def end_text(self) -> None:
        self.text.close()
        self.stalls_at = None
        self._unread = True

    def note_played(self, samples: int, now: float) -> None:
        if samples > self.played_samples:
            self.played_samples = samples
            if self.request.delivery == "call":
                self._reported_at, self.playing_until = now, now + PLAYING_S

    def job_at(self, depth: int, now: float) -> Job | None:
        """The job so many pieces after the next to be heard, if there is one and it is not done."""
        if depth == len(self._parts):
            self._take_piece(now)
        if depth >= len(self._parts):
            return None
        part = self._parts[depth]
        return None if part.done else part.job

    def borrows_for(self, job: Job) -> bool:
        """Whether a job is unfinished and has no slot of its own. None of it has been given out."""
        return job in self.jobs[self.has_slot :]

    def has_slot_for(self, job: Job) -> bool:
        return self.has_slot and job is self._parts[0].job

    def unbegun_before(self, job: Job) -> int:
        """How many of the pieces before a job's the model has given nothing of."""
        earlier = takewhile(lambda part: part.job is not job, self._parts)
        return sum(not part.begun for part in earlier)

    def start_over(self, job: Job) -> None:
        part = self._part_of(job)
        part.job, part.held, part.begun = replace(job), [], False

    def drop_pieces(self) -> list[Job]:
        """Returns the jobs of which nothing has been given out. They are to be made again."""
        jobs = self.jobs[self.is_mid_piece :]
        for job in jobs:
            self.start_over(job)
        return jobs

    def report_omissions(self) -> list[Output]:
        """One notice for each reason why text was left out.

        If nothing else was said, a client that can ask again is refused instead.
        """
        new = [each for each in self.text.omissions if each.reason not in self._noticed]
        self._noticed.update(each.reason for each in new)
        if new and self.text.said_nothing and not self.is_call:
            return [refusal_for(new[0])]
        return list(map(notice_of, new))

    def advance(self, progress: Progress, now: float) -> list[Output]:
        """What can be given out now."""
        part = self._part_of(progress.job)
        if not part.audio.has_sound:
            part.step_s, part.stepped_at = max(part.step_s, now - part.stepped_at), now
        part.held.append(progress)
        part.begun, part.done = True, progress.done
        given: list[Output] = []
        while self._parts and (self.has_slot or self._parts[0].done):
            first = self._parts[0]
            held, first.held = first.held, []
            for each in held:
                if each.done:
                    del self._parts[0]
                    if not self._parts:
                        self._take_piece(now, coming_s=len(each.pcm) / self.sample_rate)
                given += self._give(first, each, now)
            if not first.done:
                break
        if not (given or self.has_slot):  # a file's client is told that work goes on
            rate = progress.sample_rate or self.sample_rate
            start = self._parts[0].job.piece.start
            given.append(Chunk(progress.pcm[:0], rate, (self._spoken_chars,) * 2, False, start))
        return given

    @property
    def _awaits_prompt(self) -> bool:
        return self.request.reference is not None and self.prompt is None

    def _part_of(self, job: Job) -> _Part:
        if (first := self._parts[0]).job is job:
            return first
        return next(part for part in self._parts if part.job is job)

    def _take_piece(self, now: float, coming_s: float = 0.0) -> None:
        """`coming_s` is audio that the listener is about to be given."""
        if self.stalls_at is not None and now >= self.stalls_at:
            self.stalls_at = None
            self._unread = True
        hurried = not self._parts and self.buffered_s(now) + coming_s < _HURRIED_S
        self._unread |= hurried and not self._hurried  # the same text may now be cut sooner
        self._hurried = hurried
        if not self._unread or self._awaits_prompt:
            return
        waited_s = now - self._arriving_since
        piece = self.text.take(stalled=self.stalls_at is None, hurried=hurried, waited_s=waited_s)
        self._unread = piece is not None
        if piece:
            request = self.request
            first_frames = request.first_chunk_frames if self._is_first else None
            if first_frames is None and not self.has_slot:
                first_frames = 0  # a quick start costs some quality, and nobody is listening
            job = Job(
                piece,
                request.voice or "",
                request.sampling,
                self.prompt,
                request.language,
                first_frames,
                request.stop_token_ids,
                request.normalize,
                self.buffered_s(now),
            )
            self._parts.append(_Part(job, PieceAudio(piece, self.pace)))
            self._is_first = False

    def _give(self, part: _Part, progress: Progress, now: float) -> list[Output]:
        if progress.sample_rate not in (None, self.sample_rate):
            if self.made_samples:
                return [EngineError("the model changed its sample rate in mid-utterance")]
            self.sample_rate = progress.sample_rate or self.sample_rate
        audio, buffered_s = part.audio, self.buffered_s(now)
        if audio.has_sound:
            pcm, spoken_chars = audio.feed(progress, self.sample_rate)
        else:
            to_last_s = _STEP_SPREAD * min(part.step_s, _MAX_STEP_S) + _JITTER_BUFFER_S
            needed_s = max(to_last_s, MIN_FIRST_SOUND_S) - buffered_s
            asked_s = (part.job.first_chunk_frames or 0) * self.frame_s
            pcm, spoken_chars = audio.feed(progress, self.sample_rate, max(needed_s, asked_s))
        self._input_tokens += progress.input_tokens
        self._output_tokens += progress.output_tokens
        is_first_pcm = len(progress.pcm) > 0 and not self._has_chunk
        if not (audio.has_sound or is_first_pcm or progress.done or progress.notice):
            return []

        if self.request.delivery == "call" and not buffered_s:
            self._pause_s = 0.0  # the caller ran out while the text was awaited, which was a pause
        given = self._pause(part, now) if len(pcm) else []
        piece, start = part.job.piece, self._spoken_chars
        tokens = self._input_tokens, self._output_tokens
        self._input_tokens = self._output_tokens = 0
        self._spoken_chars = max(start, piece.locate(spoken_chars))
        ends_piece = progress.done and not progress.error
        span, drained = (start, self._spoken_chars), not self._parts
        chunk = Chunk(pcm, self.sample_rate, span, drained, piece.start, *tokens, ends_piece)
        given.append(self._count(chunk, now))
        if progress.done:
            given += self.report_omissions()
            given += filter(None, (progress.notice, progress.error))
            self._pause_s = audio.pause_after_s(self.sample_rate) or self._pause_s
            # The listener has the pause to play while the model gets through the next lead-in.
            if self._parts and ends_piece:
                given += self._pause(self._parts[0], now)
        elif progress.notice:
            given.append(progress.notice)
        return given

    def _pause(self, before: _Part, now: float) -> list[Output]:
        samples, self._pause_s = round(self._pause_s * self.sample_rate), 0.0
        if not samples:
            return []
        span, start = (self._spoken_chars,) * 2, before.job.piece.start
        silence = Chunk(np.zeros(samples, np.int16), self.sample_rate, span, False, start)
        return [self._count(silence, now)]

    def _count(self, chunk: Chunk, now: float) -> Chunk:
        self._has_chunk = True
        self.made_samples += len(chunk.pcm)
        if self.request.delivery == "stream":
            self.playing_until = max(self.playing_until, now) + len(chunk.pcm) / self.sample_rate
        return chunk
