"""A token runner for engines that generate at their own pace, and stream what they make.

A background event loop turns each request's ids into frames, and `step` hands those out.
"""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import dataclass, field

from sayline_core.errors import EngineError, Unavailable
from tts_engine.runners.background import Background
from tts_engine.runners.interface import FrameLayout, NoFrame, Stepped, TokenRequest
from tts_engine.runners.pace import TokenPace
from tts_engine.runners.resync import Resync
from tts_engine.runners.source import TokenSource

# Requests are timed this often and not at each token, of which there may be 20,000 a second.
_WATCH_EVERY_S = 0.1
_SILENCE_S = 10.0
# One pass of the engine gives many requests a frame, but they arrive one by one. A step waits this
# long for the rest, since SNAC takes hardly longer for a batch than for one stream.
_GATHER_S = 0.003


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
        self._streams: dict[TokenRequest, _Stream] = {}  # used by the calling thread
        self._running: dict[_Stream, asyncio.Task[None]] = {}  # used on the loop
        self._pace = TokenPace()
        self._background = Background(opening, "token streams")
        self._source = self._background.held
        self.context = self._source.context
        self._background.call(lambda: self._background.spawn(self._watch()))

    def add(self, request: TokenRequest) -> bool:
        stream = self._streams[request] = _Stream(request)
        self._background.call(lambda: self._start(stream))
        return True

    def step(self, requests: Sequence[TokenRequest]) -> list[Stepped]:
        queues = [self._streams[request].ready for request in requests]
        self._background.wait(lambda: any(queues))
        # A request that has a second frame waiting is already behind, so nothing is waited for.
        if any(queues) and not all(queues) and max(map(len, queues)) == 1:
            time.sleep(_GATHER_S)
        return [queue.popleft() if queue else NoFrame.NOT_YET for queue in queues]

    def abort(self, request: TokenRequest) -> None:
        stream = self._streams.pop(request)
        self._background.call(lambda: self._cancel(stream))

    def close(self) -> None:
        self._background.close()

    def observe(self, streams: int, seconds: float, now: float) -> None:
        """A step here only collects frames, so its time says nothing of the engine."""

    def allows(self, streams: int, now: float) -> bool:
        return self._pace.keeping_up

    def _start(self, stream: _Stream) -> None:
        self._running[stream] = self._background.spawn(self._follow(stream))

    def _cancel(self, stream: _Stream) -> None:
        if task := self._retire(stream):
            task.cancel()

    def _retire(self, stream: _Stream) -> asyncio.Task[None] | None:
        """Stop judging a stream, and leave its task to finish aborting undisturbed."""
        self._pace.forget(stream)
        return self._running.pop(stream, None)

    async def _follow(self, stream: _Stream) -> None:
        resync, stop_id = Resync(self._layout), self._layout.stop_id
        max_tokens = stream.request.max_frames * self._layout.frame_size
        ending = NoFrame.CUT_OFF
        async with aclosing(self._source.generate(stream.request)) as generated:
            try:
                async for ids in generated:
                    stream.tokens += len(ids)
                    if stop_id in ids:
                        ids, ending = ids[: ids.index(stop_id)], NoFrame.STOPPED
                    if frames := resync.feed(ids):
                        self._give(stream, frames)
                    if ending is NoFrame.STOPPED or stream.tokens >= max_tokens:
                        break
            except EngineError as error:
                self._end(stream, error)
            else:
                self._give(stream, resync.finish())
                self._end(stream, ending)

    def _give(self, stream: _Stream, frames: list[list[int]]) -> None:
        frames = frames[: stream.request.max_frames - stream.frames]
        stream.frames += len(frames)
        stream.ready.extend(frames)
        self._background.announce()

    def _end(self, stream: _Stream, ending: NoFrame | EngineError) -> None:
        self._retire(stream)
        stream.ready.append(ending)
        self._background.announce()

    async def _watch(self) -> None:
        """Silence is counted in rounds, so a stall of this process is not blamed on the engine."""
        all_silent_s = 0.0
        while True:
            await asyncio.sleep(_WATCH_EVERY_S)
            streams, now = list(self._running), asyncio.get_running_loop().time()
            queue_moves = False
            for stream in streams:  # the oldest first
                self._pace.note(stream, stream.tokens, now)
                if stream.tokens or not queue_moves:  # else it is waiting its turn at the server
                    stream.count_silence()
                queue_moves |= stream.tokens > 0
                if stream.silent_s >= _SILENCE_S:
                    self._cancel(stream)
                    self._end(stream, Unavailable(f"no token came for {_SILENCE_S:g} s"))
            all_silent = any(s.silent_s for s in streams) and all(
                s.silent_s or not s.tokens for s in streams
            )
            all_silent_s = all_silent_s + _WATCH_EVERY_S if all_silent else 0.0
            if self._owns_engine and all_silent_s >= _SILENCE_S:
                raise RuntimeError(f"the engine gave no request a token for {_SILENCE_S:g} s")
