"""Several workers with the same engine, as one `Synthesizer`."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace

from sayline_core.errors import EngineError, Overloaded, WorkerLost
from tts_engine.interface import (
    NOT_READY,
    SpeechRequest,
    Status,
    Synthesizer,
    Utterance,
    Voices,
    WorkerStatus,
)

logger = logging.getLogger(__name__)

_PROBE_EVERY_S = 1.0
# How long a caller waits for fresh figures. A worker that is slower counts as it last did.
_FRESH_S = 0.5


class _Member:
    def __init__(self, name: str, worker: Synthesizer, check: Callable[[Status], None]) -> None:
        self.name = name
        self._check = check
        # What it ran when it last answered.
        self.engine: str | None = None
        self.worker = worker
        # None while it is down.
        self.status: Status | None = None
        self.problem: str | None = None
        # The utterances that it holds for this pool, and those that it last held for others.
        self.ours = self._theirs = 0
        self.probing: asyncio.Task[None] | None = None

    @property
    def load(self) -> float:
        slots = self.status.max_concurrent if self.status else 0
        return (self.ours + self._theirs + 1) / max(1, slots)

    def describe(self) -> WorkerStatus:
        if self.status is None:
            return WorkerStatus(self.name, up=False)
        return WorkerStatus(
            self.name, True, self.status.active_requests, self.status.max_concurrent
        )

    def probe(self) -> asyncio.Task[None]:
        if self.probing is None or self.probing.done():
            self.probing = asyncio.create_task(self._probe(), name="probe")
        return self.probing

    def lose(self, error: EngineError) -> None:
        if self.status or str(error) not in (self.problem, NOT_READY):
            logger.warning("The worker %s is down: %s", self.name, error)
            self.problem = str(error)
        self.status = None

    async def _probe(self) -> None:
        try:
            status = await self.worker.status()
            self.engine = status.engine
            self._check(status)
            self.status = status
        except EngineError as error:
            self.lose(error)
            return
        self._theirs = max(0, self.status.active_requests - self.ours)
        if self.problem:
            logger.info("The worker %s is up", self.name)
        self.problem = None


class Pool:
    """An utterance goes to the emptiest worker that is up, and if that refuses, to the next."""

    def __init__(self, workers: Mapping[str, Synthesizer]) -> None:
        self._members = [_Member(name, each, self._check_engine) for name, each in workers.items()]

    @property
    def voices(self) -> Voices:
        """Those of the first worker that has ever answered."""
        known = (each.worker.voices for each in self._members if each.worker.voices.known)
        return next(known, Voices())

    async def status(self) -> Status:
        await self._refresh(self._up or self._members)
        statuses = [member.status for member in self._members if member.status]
        if not statuses:
            raise WorkerLost(NOT_READY)
        return replace(
            statuses[0],
            voices=self.voices,
            active_requests=sum(each.active_requests for each in statuses),
            max_concurrent=sum(each.max_concurrent for each in statuses),
            fallbacks=list(dict.fromkeys(one for each in statuses for one in each.fallbacks)),
            memory_bytes=sum(each.memory_bytes for each in statuses),
            gpu_bytes=sum(each.gpu_bytes for each in statuses),
            waiting_requests=sum(each.waiting_requests for each in statuses),
            workers=[member.describe() for member in self._members],
        )

    @asynccontextmanager
    async def speak(self, request: SpeechRequest) -> AsyncIterator[Utterance]:
        if not self._up:
            await self.refresh()
        refusal: EngineError = WorkerLost(NOT_READY)
        for member in sorted(self._up, key=lambda member: member.load):
            async with AsyncExitStack() as stack:
                try:
                    utterance = await stack.enter_async_context(self._on(member, request))
                except (Overloaded, WorkerLost) as error:
                    refusal = refusal if isinstance(refusal, Overloaded) else error
                    continue
                yield utterance
                return
        raise refusal

    async def refresh(self) -> None:
        """Look at every worker now, since one is known to have started."""
        await self._refresh(self._members)

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Pool"]:
        watching = asyncio.create_task(self._watch(), name="pool")
        try:
            yield self
        finally:
            tasks = [watching, *(member.probing for member in self._members if member.probing)]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    @property
    def _up(self) -> list[_Member]:
        return [member for member in self._members if member.status]

    def _check_engine(self, status: Status) -> None:
        """Under `--engine auto` a worker may have fallen back to Piper, which has other voices."""
        first = next(member for member in self._members if member.engine)
        if status.engine != first.engine:
            raise WorkerLost(f"it runs {status.engine}, while {first.name} runs {first.engine}")

    @asynccontextmanager
    async def _on(self, member: _Member, request: SpeechRequest) -> AsyncIterator[Utterance]:
        member.ours += 1  # before the worker answers, so that a burst is spread out
        try:
            async with member.worker.speak(request) as utterance:
                yield utterance
        except WorkerLost as error:
            member.lose(error)
            member.probe()  # it may be a balancer, which has other workers
            raise
        finally:
            member.ours -= 1

    async def _refresh(self, members: list[_Member]) -> None:
        # A probe that is under way may have been answered before the change that the caller made.
        stale = [each for each in members if each.probing and not each.probing.done()]
        with suppress(TimeoutError):
            async with asyncio.timeout(_FRESH_S):
                await asyncio.wait([member.probe() for member in members])
                if stale:
                    await asyncio.wait([member.probe() for member in stale])

    async def _watch(self) -> None:
        while True:
            for member in self._members:
                member.probe()
            await asyncio.sleep(_PROBE_EVERY_S)
