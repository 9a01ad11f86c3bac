"""The `Utterance` of an engine in this process."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

from sayline_core.errors import EngineError, InvalidRequest
from tts_engine.engine.stream import Output, Stream
from tts_engine.interface import Chunk, Notice, check_text_length
from tts_engine.lexicon import Pronunciations


class Began:
    """The model has started on an utterance."""


class EngineUtterance:
    def __init__(
        self, stream: Stream, wake: Callable[[], None], check: Callable[[str], None] | None = None
    ) -> None:
        """`check` is given the whole text, if that ends before the model has started on it."""
        self.began_at: float | None = None
        self._stream = stream
        self._wake = wake
        self._check = check
        self._unchecked: list[str] = []
        self._read_samples = 0
        # Bounded by the lead and the pieces made ahead: only what was taken counts as played.
        self._output: asyncio.Queue[Output | Began | None] = asyncio.Queue()

    @property
    def awaits_engine(self) -> bool:
        return self._stream.awaits_engine

    def pronounce(self, pronunciations: Pronunciations) -> None:
        """For a request that came without them. They must be given before the text."""
        self._stream.text.pronounce(pronunciations)

    def add_text(self, text: str) -> None:
        if self._stream.text.closed:
            raise InvalidRequest("the utterance's text has ended")
        check_text_length(self._stream.text.chars + len(text))
        self._stream.add_text(text, asyncio.get_running_loop().time())
        if self._check:
            self._unchecked.append(text)
        self._wake()

    def end_piece(self) -> None:
        self._stream.end_piece()
        self._wake()

    def end_text(self) -> None:
        self._stream.end_text()
        check, text = self._check, "".join(self._unchecked)
        self._check, self._unchecked = None, []
        if check:
            check(text)
        self._wake()

    def report_played(self, samples: int) -> None:
        stream = self._stream
        stream.note_played(min(samples, self._read_samples), asyncio.get_running_loop().time())
        if stream.has_credit:
            self._wake()

    async def __aiter__(self) -> AsyncIterator[Chunk | Notice]:
        async for item in self.events():
            if not isinstance(item, Began):
                yield item

    async def events(self) -> AsyncIterator[Chunk | Notice | Began]:
        while (item := await self._output.get()) is not None:
            if isinstance(item, EngineError):
                raise item
            if isinstance(item, Chunk):
                self._read_samples += len(item.pcm)
            yield item

    def begin(self) -> None:
        if self.began_at is None:
            self.began_at = time.monotonic()
            self._check, self._unchecked = None, []
            self._output.put_nowait(Began())

    def put(self, item: Output | None) -> None:
        """An error is the last item, or else `None` is."""
        self._output.put_nowait(item)
