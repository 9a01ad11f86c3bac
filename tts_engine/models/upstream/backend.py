"""A speech server under the engine's scheduler: each piece is one request.

A reply is read as fast as it comes, which frees the server's slot, and is handed out in steps.
"""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sayline_core.audio.pcm import Pcm
from sayline_core.errors import EngineError
from tts_engine.engine.backend import Backend, Job, Progress
from tts_engine.engine.lead_in import NO_AUDIO
from tts_engine.interface import Notice, Reference, Voices
from tts_engine.models.upstream.dialects import Recording
from tts_engine.models.upstream.pace import ReplyPace
from tts_engine.models.upstream.server import Server
from tts_engine.runners.background import Background
from tts_engine.text import Reading, speech_length

# The most that one step gives a piece, and so the most by which a listener's lead is overshot.
_STEP_S = 0.2
_USUAL_S_PER_CHAR = 0.065
# A reply is cut off beyond these, which bounds what is held. Speech at a quarter speed still fits.
_GUARD_S = 10.0
_GUARD_S_PER_CHAR = 0.3


class _RanOn(Exception):
    pass


@dataclass(eq=False)
class _Work:
    job: Job
    length: int
    # Written on the loop. Once it has `ended`, nothing more is.
    audio: deque[Pcm] = field(default_factory=deque)
    rate: int | None = None
    received_s: float = 0.0
    error: EngineError | None = None
    notice: Notice | None = None
    ended: bool = False
    task: asyncio.Task[None] | None = None
    # Written by the steps.
    given_s: float = 0.0

    @property
    def ready(self) -> bool:
        return self.ended or bool(self.audio)

    def take(self) -> Pcm:
        if not self.audio or not self.rate:
            return NO_AUDIO
        parts, room = [], round(_STEP_S * self.rate)
        while self.audio and room:
            pcm = self.audio.popleft()
            if len(pcm) > room:
                self.audio.appendleft(pcm[room:])
            parts.append(pcm[:room])
            room -= len(parts[-1])
        self.given_s += sum(map(len, parts)) / self.rate
        return np.concatenate(parts)


class UpstreamBackend(Backend):
    """A back end that also implements `Headroom`."""

    shares_time = False
    may_queue = True

    def __init__(self, name: str, background: Background[Server], slots: int | None) -> None:
        self._background = background
        self._server = server = background.held
        self.name = name
        self.voices = Voices(list(server.voices), cloners=[name] if server.dialect.clones else [])
        self.slots = self.batch_size = slots or server.dialect.slots
        self.piece_limit = server.dialect.piece_limit
        self.headroom = self
        self.setup = server.setup
        self._work: dict[Job, _Work] = {}
        self._pace = ReplyPace()
        self._requests = 0

    def sample_rate(self, voice: str) -> int:
        return self._server.rate

    def reading(self, voice: str) -> Reading:
        return Reading(tags=None if self._server.dialect.takes_tags else ())

    def clone(self, reference: Reference, pcm: Pcm) -> Recording:
        recording = Recording.of(reference, pcm)
        self._background.run(self._server.learn(recording))
        return recording

    def start(self, job: Job) -> bool:
        work = self._work[job] = _Work(job, speech_length(job.piece.text))

        def begin() -> None:
            work.task = self._background.spawn(self._follow(work))

        self._background.call(begin)
        return True

    def step(self, jobs: Sequence[Job]) -> list[Progress]:
        works = [self._work[job] for job in jobs]
        self._background.wait(lambda: any(work.ready for work in works))
        return [self._advance(work) for work in works if work.ready]

    def release(self, job: Job) -> None:
        if work := self._work.pop(job, None):
            self._background.call(lambda: work.task and work.task.cancel())

    def close(self) -> None:
        self._background.close()

    def observe(self, streams: int, seconds: float, now: float) -> None:
        """A step here only collects audio, so its time says nothing of the server."""

    def allows(self, streams: int, now: float) -> bool:
        return not self._server.turned_away and self._pace.allows(streams, time.monotonic())

    async def _follow(self, work: _Work) -> None:
        self._requests += 1
        began, requests = time.monotonic(), self._requests

        def hear(pcm: Pcm, rate: int) -> None:
            nonlocal began, requests
            requests = max(requests, self._requests)
            if self._server.streams and not work.received_s:
                began = time.monotonic()  # a stream's wait for its first audio makes no gap in it
            work.rate = rate
            work.received_s += len(pcm) / rate
            work.audio.append(pcm)
            self._background.announce()
            if work.received_s > _GUARD_S + _GUARD_S_PER_CHAR * work.length:
                raise _RanOn

        try:
            await self._server.speak(work.job, hear)
            self._pace.note(requests, work.received_s, time.monotonic() - began, time.monotonic())
        except EngineError as error:
            work.error = error
        except _RanOn:
            problem = f"the speech server ran on after {work.job.quoted}, and was cut off"
            work.notice = Notice("length_guard", problem)
        finally:
            self._requests -= 1
        work.ended = True
        self._background.announce()

    def _advance(self, work: _Work) -> Progress:
        job, ended = work.job, work.ended  # read first: audio may still arrive until it is set
        pcm, chars = work.take(), len(job.piece.text)
        complete = ended and not (work.error or work.notice)
        progress = Progress(
            job,
            pcm,
            0,
            sample_rate=work.rate,
            expected_s=_USUAL_S_PER_CHAR * work.length,
            remaining_s=max(0.0, work.received_s - work.given_s) if complete else None,
        )
        if not ended or work.audio:
            return progress
        del self._work[job]
        if not complete:
            return progress._replace(done=True, notice=work.notice, error=work.error)
        return progress._replace(done=True, spoken_chars=chars)
