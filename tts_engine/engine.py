"""The `Synthesizer` that runs a back end: schedule on the event loop, step on one thread."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from tts_engine.backend import Backend, Job, OutOfMemory, Progress
from tts_engine.interface import (
    LEAD_S,
    Chunk,
    InvalidRequest,
    Notice,
    Overloaded,
    SpeechError,
    SpeechRequest,
    Status,
    Unavailable,
    Voices,
    check_text_length,
)
from tts_engine.scheduler import Plan, Scheduler, Stream
from tts_engine.text import Splitter

logger = logging.getLogger(__name__)


class _Utterance:
    def __init__(self, stream: Stream, wake: Callable[[], None]) -> None:
        self._stream = stream
        self._wake = wake
        self._read_samples = 0
        self.began_at: float | None = None
        # Bounded by the lead: only audio that was taken from here can count as played.
        self.output: asyncio.Queue[Chunk | Notice | SpeechError | None] = asyncio.Queue()

    def add_text(self, text: str) -> None:
        if self._stream.text.closed:
            raise InvalidRequest("the utterance's text has ended")
        check_text_length(self._stream.text.chars + len(text))
        self._stream.add_text(text, asyncio.get_running_loop().time())
        self._wake()

    def end_piece(self) -> None:
        self._stream.text.end_piece()

    def end_text(self) -> None:
        self._stream.end_text()
        self._wake()

    def report_played(self, samples: int) -> None:
        stream = self._stream
        stream.note_played(min(samples, self._read_samples), asyncio.get_running_loop().time())
        if stream.in_hand_s < LEAD_S:
            self._wake()

    async def __aiter__(self) -> AsyncIterator[Chunk | Notice]:
        while (item := await self.output.get()) is not None:
            if isinstance(item, SpeechError):
                raise item
            if isinstance(item, Chunk):
                self._read_samples += len(item.pcm)
            yield item


@dataclass
class _Outcome:
    progress: list[Progress] = field(default_factory=list)
    rejected: list[Job] = field(default_factory=list)
    starved: bool = False
    # The jobs that the step was for.
    jobs: list[Job] = field(default_factory=list)
    out_of_memory: bool = False


class Engine:
    """Speaks while `running()` is entered."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._scheduler = Scheduler(backend.seats, backend.batch_size, backend.headroom)
        self._utterances: dict[Stream, _Utterance] = {}
        self._changed = asyncio.Event()
        self._released = asyncio.Event()
        self._started: set[Job] = set()  # the step thread's own
        self.stopped = asyncio.Event()

    @property
    def voices(self) -> Voices:
        return self._backend.voices

    async def status(self) -> Status:
        self._check_running()
        backend = self._backend
        memory = await asyncio.to_thread(backend.memory_bytes)  # it may ask the GPU's driver
        return Status(
            engine=backend.name,
            voices=backend.voices,
            active_requests=self._scheduler.active,
            max_concurrent=backend.seats,
            setup=backend.setup,
            fallbacks=backend.fallbacks,
            memory_bytes=memory,
        )

    async def released(self) -> None:
        """Wait for the step in progress to let go of the utterances that have been cancelled."""
        if self._scheduler.releasing:
            self._released.clear()
            await self._released.wait()

    @asynccontextmanager
    async def speak(self, request: SpeechRequest) -> AsyncIterator[_Utterance]:
        self._check_running()
        backend = self._backend
        voice = self.voices.choose(request.voice)
        stream = Stream(
            voice, request.sampling, backend.sample_rate(voice), Splitter(backend.piece_limit)
        )
        self._scheduler.admit(stream, asyncio.get_running_loop().time())
        utterance = self._utterances[stream] = _Utterance(stream, self._changed.set)
        try:
            yield utterance
        finally:
            self._end(stream, None)

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Engine"]:
        task = asyncio.create_task(self._run(), name="engine")
        try:
            yield self
        finally:
            task.cancel()
            await asyncio.wait([task])

    def _check_running(self) -> None:
        if self.stopped.is_set():
            raise Unavailable("the speech engine has stopped")

    def _end(self, stream: Stream, error: SpeechError | None) -> None:
        if utterance := self._utterances.pop(stream, None):
            self._scheduler.remove(stream)
            utterance.output.put_nowait(error)
            self._changed.set()

    async def _run(self) -> None:
        thread = ThreadPoolExecutor(1, "step")
        try:
            while True:
                await self._take_turn(thread)
        except Exception:
            # A failed step leaves the model, and on a GPU the whole process, in an unknown state.
            logger.exception("The engine failed")
        finally:
            self.stopped.set()
            for stream in list(self._utterances):
                self._end(stream, Unavailable("the speech engine has stopped"))
            await asyncio.to_thread(thread.shutdown)

    async def _take_turn(self, thread: ThreadPoolExecutor) -> None:
        loop = asyncio.get_running_loop()
        began = loop.time()
        plan = self._scheduler.plan(began)
        self._released.set()
        for stream in plan.finished:
            self._end(stream, None)
        self._changed.clear()
        outcome = _Outcome()
        if plan.batch or plan.released:
            outcome = await loop.run_in_executor(thread, self._step, plan)
            self._deliver(plan, outcome, loop.time())
        go_on = bool(outcome.jobs)
        if outcome.out_of_memory:
            go_on = self._make_do([plan.batch[job] for job in outcome.jobs], loop.time())
        elif outcome.jobs:
            self._scheduler.stepped(len(outcome.jobs), loop.time() - began, loop.time())
        if self._scheduler.starved != outcome.starved:
            self._scheduler.starved = outcome.starved  # which changes the plan
        elif not go_on:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._scheduler.next_deadline()):
                    await self._changed.wait()

    def _step(self, plan: Plan) -> _Outcome:
        for job in plan.released:
            self._backend.release(job)
            self._started.discard(job)
        outcome = _Outcome()
        for job in plan.batch:
            # Once one piece has to wait, those behind it do too, or short ones would starve it.
            if job not in self._started and not outcome.starved:
                try:
                    if self._backend.start(job):
                        self._started.add(job)
                    else:
                        outcome.starved = True
                except Exception:
                    logger.exception("The model could not start on a piece of text")
                    outcome.rejected.append(job)
        outcome.jobs = [job for job in plan.batch if job in self._started]
        try:
            outcome.progress = self._backend.step(outcome.jobs) if outcome.jobs else []
        except OutOfMemory:
            outcome.out_of_memory = True
        self._started.difference_update(p.job for p in outcome.progress if p.done)
        return outcome

    def _make_do(self, streams: list[Stream], now: float) -> bool:
        """After a step ran out of memory. Returns whether a smaller one can be tried at once."""
        logger.warning("A step for %d streams ran out of memory", len(streams))
        if self._scheduler.ran_out_of_memory(len(streams), now):
            self._end(streams[0], Overloaded("the engine has run out of memory"))
        return len(streams) > 1

    def _deliver(self, plan: Plan, outcome: _Outcome, now: float) -> None:
        for job in outcome.rejected:
            self._end(plan.batch[job], SpeechError(f"the model could not speak {job.quoted}"))
        for progress in outcome.progress:
            stream = plan.batch[progress.job]
            if utterance := self._utterances.get(stream):  # unless cancelled during the step
                utterance.output.put_nowait(stream.advance(progress, now))
                if progress.notice:
                    utterance.output.put_nowait(progress.notice)
                if progress.error:
                    self._end(stream, progress.error)
