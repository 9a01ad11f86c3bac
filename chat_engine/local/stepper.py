"""Interleaves the steps of the local model's jobs, as its schedule says."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from chat_engine.interface import ChatError, Finish, Notice
from chat_engine.local.schedule import Job, Schedule
from sayline_core.job_worker import JobServer

Part = str | Notice | Finish

# A step that gets less than this share of its cores' time has had to share them.
_FREE_SHARE = 0.75


@dataclass(frozen=True)
class _Step:
    # None after the last.
    part: Part | ChatError | None
    wall_s: float = 0.0
    cpu_s: float = 0.0


class Stepper:
    def __init__(self) -> None:
        self._schedule = Schedule()
        self._wakers: dict[Job, asyncio.Event] = {}

    async def run(
        self, server: JobServer, steps: Iterator[Part], threads: int, *, is_prefill: bool
    ) -> AsyncGenerator[Part | ChatError, None]:
        """The parts that are not empty. An error is the last."""
        now, schedule = asyncio.get_running_loop().time, self._schedule
        job = Job(now(), is_prefill)
        schedule.jobs.append(job)
        self._wakers[job] = asyncio.Event()
        try:
            while True:
                await self._wait_for_turn(job)
                step = await server.start(partial(_take, steps))
                step = step or _Step(ChatError("the chat model has failed"))
                if step.cpu_s < _FREE_SHARE * threads * step.wall_s:
                    schedule.note_contention(step.wall_s, now())
                if isinstance(step.part, str):
                    schedule.note_text(job, step.part, now())
                if step.part:
                    yield step.part
                if not isinstance(step.part, str | Notice):
                    return
        finally:
            schedule.jobs.remove(job)
            del self._wakers[job]
            self._wake_first()

    async def _wait_for_turn(self, job: Job) -> None:
        """The server runs one step at a time, so a new job need not wait here for another's."""
        now, waker = asyncio.get_running_loop().time, self._wakers[job]
        while True:
            self._wake_first()
            starts_at = self._schedule.starts_at(job) if self._schedule.first() is job else None
            if starts_at is not None and starts_at <= now():
                return
            waker.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(starts_at):
                    await waker.wait()

    def _wake_first(self) -> None:
        if first := self._schedule.first():
            self._wakers[first].set()


def _take(steps: Iterator[Part]) -> _Step:
    wall, cpu = time.monotonic(), time.process_time()
    try:
        part = next(steps, None)
    except ChatError as error:
        return _Step(error)
    return _Step(part, time.monotonic() - wall, time.process_time() - cpu)
