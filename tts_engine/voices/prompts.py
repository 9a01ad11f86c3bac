"""Has the engine compute cloning prompts ahead of their first use, one at a time."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Literal, NamedTuple

from sayline_core.errors import EngineError, Overloaded, Unavailable
from tts_engine.interface import CACHED_PROMPTS, Reference, SpeechRequest, Synthesizer

logger = logging.getLogger(__name__)

# Few, in case it is this recording that brings the worker down.
_ATTEMPTS = 3
_RETRY_S = 1.0
_TIMEOUT_S = 120.0


class Prompt(NamedTuple):
    state: Literal["pending", "ready", "deferred", "failed"]
    problem: str | None = None


_PENDING, _READY, _DEFERRED = Prompt("pending"), Prompt("ready"), Prompt("deferred")


class Prompts:
    def __init__(self, engines: Synthesizer) -> None:
        self._engines = engines
        self._prompts: dict[Reference, Prompt] = {}
        self._changed = asyncio.Event()
        self._attempt: asyncio.Task[Prompt] | None = None

    def of(self, reference: Reference) -> Prompt:
        return self._prompts.get(reference, _DEFERRED)

    def want(self, references: Sequence[Reference]) -> None:
        """Take on those that are new, and forget those that are gone.

        No more than the engine caches are taken on, since they would push the first ones out.
        """
        new = [reference for reference in references if reference not in self._prompts]
        known = self._prompts | dict.fromkeys(new[:CACHED_PROMPTS], _PENDING)
        self._prompts = {reference: known.get(reference, _DEFERRED) for reference in references}
        self._changed.set()

    async def give_way(self) -> bool:
        """Free the engine's slot for someone who is waiting. Returns whether one was held."""
        if not (self._attempt and self._attempt.cancel()):
            return False
        await asyncio.wait([self._attempt])
        return True

    async def run(self) -> None:
        while await self._changed.wait():
            self._changed.clear()
            while reference := next((r for r, p in self._prompts.items() if p is _PENDING), None):
                prompt = await self._compute(reference)
                if reference in self._prompts:
                    self._prompts[reference] = prompt

    async def _compute(self, reference: Reference) -> Prompt:
        for _ in range(_ATTEMPTS):
            attempt = self._attempt = asyncio.create_task(self._try(reference), name="prompt")
            try:
                await asyncio.wait([attempt])
            finally:
                await self.give_way()
            if not attempt.cancelled() and attempt.result() is not _DEFERRED:
                return attempt.result()
            await asyncio.sleep(_RETRY_S)
        return _DEFERRED

    async def _try(self, reference: Reference) -> Prompt:
        request = SpeechRequest(reference=reference, delivery="file")
        try:
            async with asyncio.timeout(_TIMEOUT_S), self._engines.speak(request) as utterance:
                utterance.end_text()
                async for _ in utterance:
                    pass
        except (Overloaded, Unavailable, TimeoutError):
            return _DEFERRED
        except EngineError as error:
            logger.warning("A voice could not be cloned: %s", error)
            return Prompt("failed", str(error))
        except Exception:
            logger.exception("A voice could not be cloned")
            return Prompt("failed", "the server failed; its log has the cause")
        return _READY
