"""Has the engine compute cloning prompts ahead of their first use, one at a time."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Literal, NamedTuple

from sayline_core.errors import EngineError, Overloaded, Unavailable
from tts_engine.interface import CACHED_PROMPTS, Reference, SpeechRequest, Synthesizer

logger = logging.getLogger(__name__)

# There are few attempts, because it may be the recording itself that crashes the worker.
_ATTEMPTS = 3
_RETRY_S = 1.0
_TIMEOUT_S = 120.0


class PromptState(NamedTuple):
    state: Literal["pending", "ready", "deferred", "failed"]
    problem: str | None = None


_PENDING, _READY, _DEFERRED = PromptState("pending"), PromptState("ready"), PromptState("deferred")


class PromptWarmer:
    def __init__(self, engines: Synthesizer) -> None:
        self._engines = engines
        self._prompts: dict[Reference, PromptState] = {}
        self._changed = asyncio.Event()

    def state_of(self, reference: Reference) -> PromptState:
        return self._prompts.get(reference, _DEFERRED)

    def want(self, references: Sequence[Reference]) -> None:
        """Queue the references that are new, and forget those that are gone.

        No more are queued than the engine's cache holds, since they would evict the first ones.
        """
        new = [reference for reference in references if reference not in self._prompts]
        known = self._prompts | dict.fromkeys(new[:CACHED_PROMPTS], _PENDING)
        self._prompts = {reference: known.get(reference, _DEFERRED) for reference in references}
        self._changed.set()

    async def run(self) -> None:
        while await self._changed.wait():
            self._changed.clear()
            while reference := next((r for r, p in self._prompts.items() if p is _PENDING), None):
                prompt = await self._compute(reference)
                if reference in self._prompts:
                    self._prompts[reference] = prompt

    async def _compute(self, reference: Reference) -> PromptState:
        request = SpeechRequest(reference=reference, delivery="prompt")
        for _ in range(_ATTEMPTS):
            try:
                async with asyncio.timeout(_TIMEOUT_S), self._engines.speak(request) as utterance:
                    async for _item in utterance:
                        pass
                return _READY
            except (Overloaded, Unavailable, TimeoutError):
                await asyncio.sleep(_RETRY_S)
            except EngineError as error:
                logger.warning("A voice could not be cloned: %s", error)
                return PromptState("failed", str(error))
            except Exception:
                logger.exception("A voice could not be cloned")
                return PromptState("failed", "the server failed; its log has the cause")
        return _DEFERRED
