"""Tries the ways of running a part of the model in turn, until one passes its self-check."""

import faulthandler
import gc
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from sayline_core.errors import ModelError
from sayline_core.fallbacks import Fallbacks
from sayline_core.hub import first_line
from tts_engine.models.orpheus.checks.self_check import CheckFailed
from tts_engine.nn.placement import Placement

logger = logging.getLogger(__name__)

# Compiling every kernel on one slow core takes a minute or two.
HUNG_AFTER_S = 300.0
_GIL_GRACE_S = 10.0

_T = TypeVar("_T")


class Attempts:
    """A path is named as in "The LLM in fp8 with Triton kernels", and is tried only once.

    In a supervised worker, a path that is given up ends the process, since a faulty kernel leaves
    the GPU unusable to it. The next worker skips that path.
    """

    def __init__(self, fallbacks: Fallbacks) -> None:
        self._fallbacks = fallbacks
        self._reported: set[str] = set()

    @property
    def failures(self) -> list[str]:
        """What was given up among the paths that have been offered, and why."""
        return [self._describe(name) for name in self._fallbacks.failed if name in self._reported]

    def has_failed(self, name: str) -> bool:
        failed = name in self._fallbacks.failed
        if failed and name not in self._reported:
            self._report(name, self._describe(name))
        return failed

    def first_to_pass(
        self,
        choices: Iterable[Placement],
        name_of: Callable[[Placement], str],
        attempt: Callable[[Placement], _T],
    ) -> _T:
        """The last choice has nothing to fall back on, so its failure is a `ModelError`."""
        paths = {name_of(each): each for each in choices}
        *fast, last = paths
        for name in fast:
            if not self.has_failed(name):
                with self.falling_back(name):
                    return attempt(paths[name])
                release_memory()
        try:
            return attempt(paths[last])
        except CheckFailed as error:
            raise ModelError(
                f"{last} failed its self-check: {error}. The model's files may be damaged, or "
                "unfit for this device. Download them again, or use --engine piper."
            ) from error

    @contextmanager
    def falling_back(self, name: str) -> Iterator[None]:
        """An exception in this block gives the path up, and is not passed on."""
        try:
            yield
        except (ModelError, torch.OutOfMemoryError):
            raise  # a slower path would only need more memory
        except Exception as error:
            reason = first_line(error)
            self._report(name, _failure(name, reason), trace=not isinstance(error, CheckFailed))
            self._fallbacks.give_up(name, reason)

    @contextmanager
    def watching(self, name: str, placement: Placement) -> Iterator[None]:
        """A crash or a hang in this block gives the path up.

        Reading the checkpoint belongs outside, since a slow disk is not the path's fault.
        """
        if placement == placement.plain:
            yield
            return
        timer = threading.Timer(HUNG_AFTER_S, self._end_hung_process, [name])
        timer.daemon = True
        with self._fallbacks.trying(name):
            timer.start()
            # The timer cannot run while the hung call holds the GIL, but faulthandler can.
            faulthandler.dump_traceback_later(
                HUNG_AFTER_S + _GIL_GRACE_S, exit=True, file=sys.__stderr__ or sys.stderr
            )
            try:
                yield
            finally:
                faulthandler.cancel_dump_traceback_later()
                timer.cancel()

    def _end_hung_process(self, name: str) -> None:
        """Runs on the timer's thread. Nothing else can interrupt a wait for a GPU."""
        reason = f"it hung for {HUNG_AFTER_S:g} s"
        logger.error("%s.", _failure(name, reason))
        try:
            self._fallbacks.give_up(name, reason)
        finally:
            os._exit(1)

    def _describe(self, name: str) -> str:
        return _failure(name, self._fallbacks.failed[name])

    def _report(self, name: str, failure: str, *, trace: bool = False) -> None:
        self._reported.add(name)
        logger.error(
            "FALLING BACK TO A SLOWER PATH. %s. Please report this, with your card's name.",
            failure,
            exc_info=trace,
        )


def llm_name(placement: Placement) -> str:
    return f"The LLM in {placement.llm_path}"


def release_memory() -> None:
    """A runner or a decoder refers to itself, so it holds its memory until it is collected."""
    gc.collect()
    torch.cuda.empty_cache()


def _failure(name: str, reason: str) -> str:
    return f"{name} failed its self-check: {reason}"
