"""Cloning prompts: made one at a time on a thread of their own, and kept for the next utterance."""

import asyncio
import logging
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from typing import Any

from sayline_core.audio.pcm import Pcm
from sayline_core.errors import EngineError
from tts_engine.engine.backend import Backend
from tts_engine.interface import CACHED_PROMPTS, Reference

logger = logging.getLogger(__name__)

# With the wait for the thread. An upstream server may take two minutes to load a model for it.
_TIMEOUT_S = 300.0


class PromptCache:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._thread = ThreadPoolExecutor(1, "clone")
        self._cache: OrderedDict[str, Any] = OrderedDict()
        self._lock = Lock()

    def cached(self, reference: Reference) -> Any:
        with self._lock:
            if reference.digest in self._cache:
                self._cache.move_to_end(reference.digest)
            return self._cache.get(reference.digest)

    async def make(self, reference: Reference) -> Any:
        """Cancelling drops work that has not begun. Work that has is still cached."""
        try:
            pcm = await reference.load()
            async with asyncio.timeout(_TIMEOUT_S):
                return await asyncio.wrap_future(self._thread.submit(self._make, reference, pcm))
        except EngineError:
            raise
        except Exception as error:
            logger.exception("The model could not clone a voice")
            raise EngineError("the model could not clone this voice") from error

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _make(self, reference: Reference, pcm: Pcm) -> Any:
        if (prompt := self.cached(reference)) is None:  # else an earlier request has just made it
            prompt = self._backend.clone(reference, pcm)
            with self._lock:
                self._cache[reference.digest] = prompt
                if len(self._cache) > CACHED_PROMPTS:
                    self._cache.popitem(last=False)
        return prompt
