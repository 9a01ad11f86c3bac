"""The `Synthesizer` that runs a back end: schedule on the event loop, step on one thread."""

import asyncio
import logging
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from sayline_core.errors import EngineError, InvalidRequest, Overloaded, Unavailable
from sayline_core.tasks import background
from tts_engine.engine.backend import Backend, Job, OutOfMemory, Progress
from tts_engine.engine.omissions import check_readable
from tts_engine.engine.piece_audio import SpeakingRate
from tts_engine.engine.prompt_cache import PromptCache
from tts_engine.engine.scheduler import Plan, Scheduler
from tts_engine.engine.stream import Output, Stream
from tts_engine.engine.utterance import EngineUtterance
from tts_engine.interface import Reference, SpeechRequest, Status, Voices
from tts_engine.text import Reading, Splitter, scripts_of, warm_up

logger = logging.getLogger(__name__)

# Requests for a cloning prompt alone take no slot, and so have a limit of their own.
_MAX_PROMPT_REQUESTS = 32


@dataclass
class _Outcome:
    progress: list[Progress] = field(default_factory=list)
    # The jobs that the model could not start on, and those that it had no room for.
    rejected: dict[Job, EngineError] = field(default_factory=dict)
    refused: list[Job] = field(default_factory=list)
    # The jobs that the step was for.
    jobs: list[Job] = field(default_factory=list)
    out_of_memory: bool = False


class Engine:
    """Speaks while `running()` is entered."""

    def __init__(self, backend: Backend) -> None:
        warm_up()
        self._backend = backend
        self._scheduler = Scheduler(
            backend.slots,
            backend.batch_size,
            backend.headroom,
            shares_time=backend.shares_time,
            may_queue=backend.may_queue,
            background_size=backend.background_size,
            start_margin_s=backend.start_margin_s,
        )
        self._utterances: dict[Stream, EngineUtterance] = {}
        self._prompts = PromptCache(backend)
        self._prompt_requests = 0
        self._paces = {name: SpeakingRate() for name in backend.voices.names}
        for voice in backend.voices.names:  # the first use of a script loads its tables
            Splitter(backend.piece_limit, self._reading(SpeechRequest(voice)))
        # The cost of the streams in the last step, which a pipelined back end is still working on.
        self._launched = 0.0
        self._changed = asyncio.Event()
        self._released = asyncio.Event()
        self._started: set[Job] = set()  # the step thread's own
        self._step_began: float | None = None
        self.stopped = asyncio.Event()

    @property
    def voices(self) -> Voices:
        return self._backend.voices

    def real_time_streams(self) -> int | None:
        if self.stopped.is_set():
            return 0
        return self._scheduler.slots.real_time_streams(asyncio.get_running_loop().time())

    async def status(self) -> Status:
        self._check_running()
        backend = self._backend
        memory = await asyncio.to_thread(backend.memory_bytes)  # it may ask the GPU's driver
        return Status(
            engine=backend.name,
            voices=backend.voices,
            active_requests=self._scheduler.active,
            max_concurrent=backend.slots,
            setup=backend.setup,
            fallbacks=backend.fallbacks,
            memory_bytes=memory,
            gpu_bytes=memory * backend.on_gpu,
            waiting_requests=sum(s.is_waiting or not s.made_samples for s in self._utterances),
            real_time_streams=self.real_time_streams(),
        )

    async def released(self) -> None:
        """Wait for the step in progress to let go of the utterances that have been cancelled."""
        if self._scheduler.releasing:
            self._released.clear()
            await self._released.wait()

    def has_moved_since(self, then: float) -> bool:
        """False if one step has gone on for all that time."""
        return self._step_began is None or self._step_began > then

    def speak(
        self, request: SpeechRequest, *, wait: bool = True
    ) -> AbstractAsyncContextManager[EngineUtterance]:
        """Without `wait`, a request that there is no room for is refused, and displaces nobody."""
        if request.delivery == "prompt":
            return self._prepare(request)
        return self._speak(request, wait)

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Engine"]:
        async with background(self._run(), "engine"):
            yield self

    @asynccontextmanager
    async def _speak(self, request: SpeechRequest, wait: bool) -> AsyncIterator[EngineUtterance]:
        self._check_running()
        stream = self._new_stream(request)
        self._scheduler.admit(stream, asyncio.get_running_loop().time(), wait=wait)
        check = None if stream.is_call else partial(self._check_text, stream)
        utterance = self._utterances[stream] = EngineUtterance(stream, self._changed.set, check)
        if stream.is_waiting:
            self._changed.set()
        wanted = request.reference if stream.prompt is None else None
        async with background(self._clone(stream, wanted), "clone") if wanted else nullcontext():
            try:
                yield utterance
            finally:
                self._end(stream, None)

    @asynccontextmanager
    async def _prepare(self, request: SpeechRequest) -> AsyncIterator[EngineUtterance]:
        """Caches a cloning prompt. The scheduler never sees the request, so it takes no slot."""
        self._check_running()
        if not request.reference:
            raise InvalidRequest("a cloning prompt needs a reference")
        if self._prompt_requests >= _MAX_PROMPT_REQUESTS:
            raise Overloaded("the engine is cloning too many voices; try again soon")
        utterance = EngineUtterance(self._new_stream(request), self._changed.set)

        async def clone(reference: Reference) -> None:
            try:
                if self._prompts.cached(reference) is None:
                    await self._prompts.make(reference)
                utterance.put(None)
            except EngineError as error:
                utterance.put(error)

        self._prompt_requests += 1
        async with background(clone(request.reference), "clone"):
            try:
                yield utterance
            finally:
                self._prompt_requests -= 1

    def _check_running(self) -> None:
        if self.stopped.is_set():
            raise Unavailable("the speech engine has stopped")

    def _new_stream(self, request: SpeechRequest) -> Stream:
        backend, prompt = self._backend, None
        if reference := request.reference:
            self.voices.choose_cloner(None)
            voice, language = "", request.language or reference.language
            prompt = self._prompts.cached(reference)
        else:
            voice, language = self.voices.choose(request.voice), request.language
        request = replace(request, voice=voice, language=language)
        text = Splitter(backend.piece_limit, self._reading(request))
        text.pronounce(request.pronounce)
        return Stream(
            request,
            backend.sample_rate(voice),
            text,
            prompt,
            cost=1.0 if prompt is None else backend.cost(prompt),
            frame_s=backend.frame_s,
            pace=self._paces.get(voice) or SpeakingRate(),
        )

    def _reading(self, request: SpeechRequest) -> Reading:
        """The text's language changes how numbers are read, but not which scripts can be."""
        own = self._backend.reading(request.voice or "")
        is_monolingual = self._backend.monolingual and not request.reference
        return replace(
            own,
            language=request.language or own.language,
            verbatim=own.verbatim or not request.normalize,
            scripts=scripts_of(own.language) if is_monolingual else None,
        )

    def _check_text(self, stream: Stream, text: str) -> None:
        language = self._backend.reading(stream.request.voice or "").language
        try:
            check_readable(text, language, self._reading(stream.request))
        except InvalidRequest as error:
            self._end(stream, error)

    async def _clone(self, stream: Stream, reference: Reference) -> None:
        try:
            stream.prompt = await self._prompts.make(reference)
            if stream in self._utterances:
                self._scheduler.slots.set_cost(stream, self._backend.cost(stream.prompt))
            self._changed.set()
        except EngineError as error:
            self._end(stream, error)

    def _end(self, stream: Stream, error: EngineError | None) -> None:
        if utterance := self._utterances.pop(stream, None):
            self._scheduler.remove(stream)
            utterance.put(error)
            self._changed.set()

    async def _run(self) -> None:
        thread = ThreadPoolExecutor(1, "step")
        try:
            while True:
                await self._take_turn(thread)
        except asyncio.CancelledError:
            thread.submit(self._release_all)  # after the step in progress
            raise
        except Exception:
            # A failed step leaves the model, and on a GPU the whole process, in an unknown state.
            logger.exception("The engine failed")
        finally:
            self.stopped.set()
            for stream in list(self._utterances):
                self._end(stream, Unavailable("the speech engine has stopped"))
            await asyncio.to_thread(thread.shutdown)
            await asyncio.to_thread(self._prompts.close)

    async def _take_turn(self, thread: ThreadPoolExecutor) -> None:
        loop, scheduler = asyncio.get_running_loop(), self._scheduler
        began = loop.time()
        while stream := scheduler.slots.line.overdue(began):
            logger.warning("An utterance has waited too long for the engine, and is refused")
            self._end(stream, Overloaded("the engine had no room in time; try again soon"))
        plan = scheduler.plan(began)
        self._released.set()
        for stream in plan.finished:
            self._give(stream, stream.report_omissions())
            self._end(stream, None)
        self._changed.clear()
        outcome, was_starved = _Outcome(), scheduler.starved
        if plan.batch or plan.released:
            self._step_began = began
            outcome = await loop.run_in_executor(thread, self._step, plan, loop)
            self._step_began = None
            self._deliver(plan, outcome, loop.time())
        scheduler.note_room(refused=outcome.refused, freed=any(p.done for p in outcome.progress))
        go_on = bool(outcome.jobs or plan.released or plan.finished)
        waited_for = cost = sum(plan.batch[job].cost for job in outcome.jobs)
        if self._backend.pipelined:
            waited_for, self._launched = self._launched, cost
        if outcome.out_of_memory:
            go_on = self._make_do([plan.batch[job] for job in outcome.jobs], loop.time())
        elif outcome.jobs:
            scheduler.stepped(waited_for, loop.time() - began, loop.time())
        # Learning that there is no room changes the plan, unless that was known.
        replan = scheduler.starved != was_starved or (outcome.refused and not scheduler.starved)
        if not (go_on or replan):
            with suppress(TimeoutError):
                async with asyncio.timeout_at(scheduler.next_deadline(began)):
                    await self._changed.wait()

    def _step(self, plan: Plan, loop: asyncio.AbstractEventLoop) -> _Outcome:
        for job in plan.released:
            self._backend.release(job)
            self._started.discard(job)
        outcome = _Outcome()
        if new := [job for job in plan.batch if job not in self._started]:
            self._start(new, outcome)
            begun = [plan.batch[job] for job in new if job in self._started]
            loop.call_soon_threadsafe(self._announce, begun)
        outcome.jobs = [job for job in plan.batch if job in self._started][: plan.size]
        self._backend.relax(plan.relaxed)
        try:
            outcome.progress = self._backend.step(outcome.jobs) if outcome.jobs else []
        except OutOfMemory:
            outcome.out_of_memory = True
        self._started.difference_update(p.job for p in outcome.progress if p.done)
        return outcome

    def _release_all(self) -> None:
        while self._started:
            self._backend.release(self._started.pop())

    def _start(self, jobs: list[Job], outcome: _Outcome) -> None:
        for job in jobs:
            try:
                # Once one piece has to wait, those behind it do too, or short ones would starve it.
                if not outcome.refused and self._backend.start(job):
                    self._started.add(job)
                else:
                    outcome.refused.append(job)
            except EngineError as error:
                outcome.rejected[job] = error
            except Exception:
                logger.exception("The model could not start on a piece of text")
                outcome.rejected[job] = EngineError(f"the model could not speak {job.quoted}")

    def _announce(self, streams: list[Stream]) -> None:
        for stream in streams:
            if utterance := self._utterances.get(stream):
                utterance.begin()

    def _make_do(self, streams: list[Stream], now: float) -> bool:
        """After a step ran out of memory. Returns whether a smaller one can be tried at once."""
        logger.warning("A step for %d streams ran out of memory", len(streams))
        if self._scheduler.ran_out_of_memory(len(streams), now):
            self._end(streams[0], Overloaded("the engine has run out of memory"))
        return len(streams) > 1

    def _deliver(self, plan: Plan, outcome: _Outcome, now: float) -> None:
        for job, error in outcome.rejected.items():
            self._end(plan.batch[job], error)
        for progress in outcome.progress:
            stream = plan.batch[progress.job]
            if stream in self._utterances:  # unless cancelled during the step
                self._give(stream, stream.advance(progress, now))

    def _give(self, stream: Stream, items: list[Output]) -> None:
        utterance = self._utterances[stream]
        for item in items:
            if isinstance(item, EngineError):
                self._end(stream, item)
                break
            utterance.put(item)
