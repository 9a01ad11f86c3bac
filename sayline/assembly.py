"""Starts a worker for each engine that is configured, and gives them as one."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from sayline.engines import EngineSpec
from sayline.worker import supervised_worker
from tts_engine.interface import Synthesizer
from tts_engine.router import Router
from tts_engine.worker.process import Supervisor


@dataclass(frozen=True)
class Engines:
    synthesizer: Synthesizer
    workers: list[Supervisor]

    async def ready(self) -> None:
        """Raises `ModelError` as soon as any of them has failed to load."""
        await asyncio.gather(*(worker.ready() for worker in self.workers))


@asynccontextmanager
async def running_engines(
    main: EngineSpec, extra: Mapping[str, EngineSpec]
) -> AsyncIterator[Engines]:
    async with AsyncExitStack() as stack:
        workers = [
            await stack.enter_async_context(supervised_worker(spec))
            for spec in (main, *extra.values())
        ]
        first, *others = (worker.client for worker in workers)
        router = Router(first, dict(zip(extra, others, strict=True)))
        yield Engines(router if others else first, workers)
