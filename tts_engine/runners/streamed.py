"""A token runner for engines that generate at their own pace, and stream what they make.

A background event loop turns each request's ids into frames, and `step` hands those out.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from dataclasses import dataclass, field

from tts_engine.interface import SpeechError, Unavailable
from tts_engine.runners.pace import TokenPace
from tts_engine.runners.resync import Resync
from tts_engine.runners.source import TokenSource
from tts_engine.token_runner import FrameLayout, NoFrame, Stepped, TokenRequest

# New work and cancels wait for the step in progress.
_STEP_WAIT_S = 0.005
# Requests are timed this often and not at each token, of which there may be 20,000 a second.
_WATCH_EVERY_S = 0.1
_SILENCE_S = 10.0
# A worker has about two seconds to leave in.
_CLOSE_TIMEOUT_S = 1.5


@dataclass(eq=False)
class _Stream:
    request: TokenRequest
    # At most `max_frames` frames, then the ending. All that the two threads share.
    ready: deque[Stepped] = field(default_factory=deque)
    frames: int = 0
    tokens: int = 0
    tokens_watched: int = 0
    silent_s: float = 0.0

    def count_silence(self) -> None:
        moved = self.tokens > self.tokens_watched
        self.silent_s = 0.0 if moved else self.silent_s + _WATCH_EVERY_S
        self.tokens_watched = self.tokens


class StreamedRunner:
    """A `TokenRunner` and its `Headroom`. Making one waits for `opening`, and raises what it does.

    With `owns_engine`, an engine that has hung fails the step, so that the worker starts afresh.
    """

    def __init__(
        self,
        opening: AbstractAsyncContextManager[TokenSource],
        layout: FrameLayout,
        *,
        owns_engine: bool = False,
    ) -> None:
        self._layout = layout
        self._owns_engine = owns_engine
        self._streams: dict[TokenRequest, _Stream] = {}  # the caller's
        self._running: dict[_Stream, asyncio.Task[None]] = {}  # the loop's
        self._pace = TokenPace()
        self._news = threading.Event()
        self._failure: BaseException | None = None
        self._opened: Future[int] = Future()
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve(opening)], name="token streams", daemon=True
        )
        self._thread.start()
        self.context = self._opened.result()

    def add(self, request: TokenRequest) -> bool:
        stream = self._streams[request] = _Stream(request)
        self._on_loop(lambda: self._start(stream))
        return True

    def step(self, requests: Sequence[TokenRequest]) -> list[Stepped]:
        if self._failure:
            raise self._failure
        queues = [self._streams[request].ready for request in requests]
        self._news.clear()
        if not any(queues):
            self._news.wait(_STEP_WAIT_S)
        return [queue.popleft() if queue else NoFrame.NOT_YET for queue in queues]

    def abort(self, request: TokenRequest) -> None:
        stream = self._streams.pop(request)
        self._on_loop(lambda: self._cancel(stream))

    def close(self) -> None:
        self._on_loop(self._watching.cancel)
        self._thread.join(_CLOSE_TIMEOUT_S)

    def observe(self, streams: int, seconds: float, now: float) -> None:
        """A step here only collects frames, so its time says nothing of the engine."""

    def allows(self, streams: int, now: float) -> bool:
        return self._pace.keeping_up

    def _on_loop(self, call: Callable[[], object]) -> None:
        # A loop that has closed holds no request, and if it failed, the next step says so.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(call)

    async def _serve(self, opening: AbstractAsyncContextManager[TokenSource]) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            async with opening as self._source, asyncio.TaskGroup() as self._tasks:
                self._watching = self._tasks.create_task(self._watch())
                self._opened.set_result(self._source.context)
                await asyncio.wait([self._watching])
                for stream in list(self._running):
                    self._cancel(stream)
        except BaseException as error:
            self._failure = error
            if not self._opened.done():
                self._opened.set_exception(error)

    def _start(self, stream: _Stream) -> None:
        if not self._watching.done():
            self._running[stream] = self._tasks.create_task(self._follow(stream))

    def _cancel(self, stream: _Stream) -> None:
        if task := self._retire(stream):
            task.cancel()

    def _retire(self, stream: _Stream) -> asyncio.Task[None] | None:
        """Stop judging a stream, and leave its task to finish aborting undisturbed."""
        self._pace.forget(stream)
        return self._running.pop(stream, None)

    async def _follow(self, stream: _Stream) -> None:
        resync, stop_id = Resync(self._layout), self._layout.stop_id
        most_tokens = stream.request.max_frames * self._layout.slots
        ending = NoFrame.CUT_OFF
        async with aclosing(self._source.generate(stream.request)) as generated:
            try:
                async for ids in generated:
                    stream.tokens += len(ids)
                    if stop_id in ids:
                        ids, ending = ids[: ids.index(stop_id)], NoFrame.STOPPED
                    if frames := resync.feed(ids):
                        self._give(stream, frames)
                    if ending is NoFrame.STOPPED or stream.tokens >= most_tokens:
                        break
            except SpeechError as error:
                self._end(stream, error)
            else:
                self._give(stream, resync.finish())
                self._end(stream, ending)

    def _give(self, stream: _Stream, frames: list[list[int]]) -> None:
        frames = frames[: stream.request.max_frames - stream.frames]
        stream.frames += len(frames)
        stream.ready.extend(frames)
        self._news.set()

    def _end(self, stream: _Stream, ending: NoFrame | SpeechError) -> None:
        self._retire(stream)
        stream.ready.append(ending)
        self._news.set()

    async def _watch(self) -> None:
        """Silence is counted in rounds, so a stall of this process is not blamed on the engine."""
        all_silent_s = 0.0
        while True:
            await asyncio.sleep(_WATCH_EVERY_S)
            streams, now = list(self._running), self._loop.time()
            for stream in streams:
                self._pace.note(stream, stream.tokens, now)
                stream.count_silence()
                if stream.silent_s >= _SILENCE_S:
                    self._cancel(stream)
                    self._end(stream, Unavailable(f"no token came for {_SILENCE_S:g} s"))
            all_silent = streams and all(stream.silent_s for stream in streams)
            all_silent_s = all_silent_s + _WATCH_EVERY_S if all_silent else 0.0
            if self._owns_engine and all_silent_s >= _SILENCE_S:
                raise RuntimeError(f"the engine gave no request a token for {_SILENCE_S:g} s")
