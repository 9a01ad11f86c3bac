"""Tracks the health and the load of the workers that run one engine."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress

from sayline_core.errors import EngineError, WorkerLost
from tts_engine.client.worker_client import WorkerClient
from tts_engine.interface import NOT_READY, Status, Voices, WorkerStatus

logger = logging.getLogger(__name__)

_PROBE_EVERY_S = 1.0
# How long a caller waits for a fresh status. A worker that is slower keeps its previous one.
_REFRESH_TIMEOUT_S = 0.5


class PooledWorker:
    def __init__(self, name: str, client: WorkerClient, check: Callable[[Status], None]) -> None:
        self.name = name
        self.client = client
        self._check = check
        # The engine that the worker ran when it last answered.
        self.engine: str | None = None
        # The status is None while the worker is down.
        self.status: Status | None = None
        self._logged_problem: str | None = None
        # The worker's utterances from this process, and from other processes at the last probe.
        self._ours = self._theirs = 0
        self.probing: asyncio.Task[None] | None = None

    @property
    def load(self) -> float:
        """The share of the worker's slots that would be in use with one more utterance."""
        slots = self.status.max_concurrent if self.status else 0
        return (self._ours + self._theirs + 1) / max(1, slots)

    def describe(self) -> WorkerStatus:
        if self.status is None:
            return WorkerStatus(self.name, up=False)
        return WorkerStatus(
            self.name, True, self.status.active_requests, self.status.max_concurrent
        )

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Counts an utterance towards the load, and marks the worker down if it loses that one."""
        self._ours += 1
        try:
            yield
        except WorkerLost as error:
            self._mark_down(error)
            self.probe()  # The address may be a load balancer's, which has other workers.
            raise
        finally:
            self._ours -= 1

    def probe(self) -> asyncio.Task[None]:
        if self.probing is None or self.probing.done():
            self.probing = asyncio.create_task(self._probe(), name="probe")
        return self.probing

    def _mark_down(self, error: EngineError) -> None:
        if self.status or str(error) not in (self._logged_problem, NOT_READY):
            logger.warning("The worker %s is down: %s", self.name, error)
            self._logged_problem = str(error)
        self.status = None

    async def _probe(self) -> None:
        try:
            status = await self.client.status()
            self.engine = status.engine
            self._check(status)
        except EngineError as error:
            self._mark_down(error)
            return
        self.status = status
        self._theirs = max(0, status.active_requests - self._ours)
        if self._logged_problem:
            logger.info("The worker %s is up", self.name)
        self._logged_problem = None


class Pool:
    """Probes its workers while `running()` is entered."""

    def __init__(self, clients: Mapping[str, WorkerClient]) -> None:
        self.workers = [PooledWorker(name, c, self._check_engine) for name, c in clients.items()]

    @property
    def voices(self) -> Voices:
        """The voices of the first worker that has ever answered."""
        known = (each.client.voices for each in self.workers if each.client.voices.known)
        return next(known, Voices())

    @property
    def real_time_streams(self) -> int | None:
        """As `Paced` gives it, by the workers' last answers."""
        counts = [worker.status.real_time_streams for worker in self.workers if worker.status]
        return None if None in counts else sum(filter(None, counts))

    async def statuses(self) -> list[Status]:
        """A fresh status of each worker that is up."""
        await _refresh(self._up or self.workers)
        return [worker.status for worker in self.workers if worker.status]

    async def least_loaded_first(self) -> list[PooledWorker]:
        """The workers that are up."""
        if not self._up:
            await self.refresh()
        return sorted(self._up, key=lambda worker: worker.load)

    async def refresh(self) -> None:
        await _refresh(self.workers)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        watching = asyncio.create_task(self._watch(), name="pool")
        try:
            yield
        finally:
            tasks = [watching, *(worker.probing for worker in self.workers if worker.probing)]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    @property
    def _up(self) -> list[PooledWorker]:
        return [worker for worker in self.workers if worker.status]

    def _check_engine(self, status: Status) -> None:
        """Under `--engine auto` a worker may have fallen back to Piper, which has other voices."""
        first = next(worker for worker in self.workers if worker.engine)
        if status.engine != first.engine:
            raise WorkerLost(f"it runs {status.engine}, while {first.name} runs {first.engine}")

    async def _watch(self) -> None:
        while True:
            for worker in self.workers:
                worker.probe()
            await asyncio.sleep(_PROBE_EVERY_S)


async def _refresh(workers: list[PooledWorker]) -> None:
    # A probe that is under way may have been answered before the change that the caller made.
    stale = [each for each in workers if each.probing and not each.probing.done()]
    with suppress(TimeoutError):
        async with asyncio.timeout(_REFRESH_TIMEOUT_S):
            await asyncio.wait([worker.probe() for worker in workers])
            if stale:
                await asyncio.wait([worker.probe() for worker in stale])
