"""An event loop on a thread of its own, through which a blocking step talks to another engine."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Generic, TypeVar

_Held = TypeVar("_Held")
_T = TypeVar("_T")

# New work and cancels wait for the step in progress.
_STEP_WAIT_S = 0.005
# A worker has about two seconds to leave in.
_CLOSE_TIMEOUT_S = 1.5


class Background(Generic[_Held]):
    """Holds something open until it is closed. Making one waits for that, and raises what it does.

    A task that fails ends the loop, and the next step with it.
    """

    def __init__(self, opening: AbstractAsyncContextManager[_Held], name: str) -> None:
        self._has_output = threading.Event()
        self._failure: BaseException | None = None
        self._closing = asyncio.Event()
        self._running: set[asyncio.Task[Any]] = set()
        self._opened: Future[_Held] = Future()
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve(opening)], name=name, daemon=True
        )
        self._thread.start()
        self.held = self._opened.result()

    def call(self, function: Callable[[], object]) -> None:
        """Call this from another thread. The functions run on the loop, in order."""
        # A loop that has closed holds no request, and if it failed, the next step says so.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(lambda: self._closing.is_set() or function())

    def run(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Call this from another thread, which then waits for the outcome."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Call this on the loop."""
        task = self._tasks.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    def announce(self) -> None:
        """Call this on the loop when there is output for a step to collect."""
        self._has_output.set()

    def wait(self, ready: Callable[[], bool]) -> None:
        """Call this in a step. Unless something is ready, wait briefly for output."""
        if self._failure:
            raise self._failure
        self._has_output.clear()
        if not ready():
            self._has_output.wait(_STEP_WAIT_S)

    def close(self) -> None:
        self.call(self._closing.set)
        self._thread.join(_CLOSE_TIMEOUT_S)

    async def _serve(self, opening: AbstractAsyncContextManager[_Held]) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            async with opening as held, asyncio.TaskGroup() as self._tasks:
                self._opened.set_result(held)
                try:
                    await self._closing.wait()
                finally:
                    self._closing.set()
                for task in self._running:
                    if not task.cancelling():  # which may be in the middle of aborting
                        task.cancel()
        except BaseException as error:
            self._failure = error
            if not self._opened.done():
                self._opened.set_exception(error)
