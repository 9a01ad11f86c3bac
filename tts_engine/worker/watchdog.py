"""Tells a step that is stuck from one that is only slow."""

import asyncio
import logging
import time

from tts_engine.engine.engine import Engine

logger = logging.getLogger(__name__)

_CHECK_EVERY_S = 0.25
# A listener has a second of audio buffered, so by now it has run dry.
_STUCK_AFTER_S = 1.5
# A model that computes gets far more of a core than this, even on a crowded machine.
_MIN_CPU_SHARE = 0.02
# A large model on a few slow cores may take minutes over a long prompt.
_MAX_STEP_S = 300.0


class Watchdog:
    """On a CPU, a step is not stuck for as long as it uses processor time.

    A thread that waits for a GPU spins, and a GPU's steps are short, so there only time counts.
    """

    def __init__(self, *, on_gpu: bool = False) -> None:
        self._on_gpu = on_gpu
        self._step_s = self._idle_s = 0.0

    @property
    def stuck(self) -> bool:
        return self._idle_s >= _STUCK_AFTER_S

    def observe(self, seconds: float, *, moved: bool, cpu_s: float) -> None:
        """Record an interval: whether a step began or ended in it, and the CPU time it took."""
        self._step_s = 0.0 if moved else self._step_s + seconds
        computes = cpu_s >= _MIN_CPU_SHARE * seconds and not self._on_gpu
        at_work = moved or (computes and self._step_s < _MAX_STEP_S)
        self._idle_s = 0.0 if at_work else self._idle_s + seconds

    async def watch(self, engine: Engine) -> None:
        while True:
            then, cpu_s, was_stuck = asyncio.get_running_loop().time(), _others_cpu_s(), self.stuck
            await asyncio.sleep(_CHECK_EVERY_S)
            # If the sleep was longer, the whole process stood still. That is not counted.
            moved = engine.has_moved_since(then)
            self.observe(_CHECK_EVERY_S, moved=moved, cpu_s=_others_cpu_s() - cpu_s)
            if self.stuck and not was_stuck:
                logger.error("A step of the model is stuck")


def _others_cpu_s() -> float:
    return time.process_time() - time.thread_time()
