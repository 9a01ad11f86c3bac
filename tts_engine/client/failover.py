"""Speech that outlives its worker: it goes on elsewhere, from the piece that was cut off."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from itertools import pairwise

import numpy as np
import soxr

from sayline_core.audio.pcm import Pcm, to_pcm
from sayline_core.errors import EngineError, InvalidRequest, Overloaded, Unavailable, WorkerLost
from tts_engine.interface import (
    Chunk,
    Notice,
    SpeechRequest,
    Status,
    Synthesizer,
    Utterance,
    Voices,
    check_text_length,
)

logger = logging.getLogger(__name__)

# How long speech waits for a worker: enough for a small model to be started again.
_TIMEOUT_S = 30.0
_RETRY_S = 0.1
# It may be the piece itself that brings workers down, and it must not be let at them all.
_LOSSES_PER_PIECE = 2
# A voice that breaks off and starts its sentence again is easier to follow with a breath between.
_BREATH_S = 0.12
_FADE_S = 0.005


class Failover:
    """`fallback_voice` is one of the engines' own. A file never has it: nobody is kept waiting."""

    def __init__(
        self,
        engines: Synthesizer,
        fallback_voice: str | None = None,
        timeout_s: float = _TIMEOUT_S,
    ) -> None:
        self._engines = engines
        self._fallback_voice = fallback_voice
        self._timeout_s = timeout_s

    @property
    def voices(self) -> Voices:
        return self._engines.voices

    async def status(self) -> Status:
        return await self._engines.status()

    @asynccontextmanager
    async def speak(self, request: SpeechRequest) -> AsyncIterator[Utterance]:
        choices = [request]
        if self._fallback_voice not in (None, request.voice) and request.delivery != "file":
            choices.append(
                SpeechRequest(
                    self._fallback_voice, delivery=request.delivery, normalize=request.normalize
                )
            )
        utterance = _Resuming(self._engines, choices, self._timeout_s)
        # An HTTP client is better told at once. A call has nobody to try again for it.
        await utterance.take_slot(wait=request.delivery == "call" and self.voices.known)
        try:
            yield utterance
        finally:
            await utterance.close()


class _Resuming:
    """Keeps the text, and presents the utterances that speak it as one."""

    def __init__(self, engines: Synthesizer, choices: list[SpeechRequest], timeout_s: float):
        self._engines = engines
        self._choices = choices
        self._timeout_s = timeout_s
        self._slot = AsyncExitStack()
        self._current: Utterance | None = None
        self._began_at: float | None = None
        self._speaking = choices[0]
        self._resuming = self._closed = False
        self._losses = 0

        self._texts: list[str] = []
        self._chars = 0
        # Where `end_piece` was called.
        self._cuts: list[int] = []
        self._ended = False

        # Where the current utterance starts, and where the next one would.
        self._first_char = self._resume_char = 0
        self._first_sample = self._given_samples = 0
        self._last: Chunk | None = None
        # The last sample given, while its piece has more to come.
        self._broken_at: int | None = None
        self._source_rate = 0
        self._resampler: soxr.ResampleStream | None = None

    @property
    def began_at(self) -> float | None:
        return self._began_at or (self._current.began_at if self._current else None)

    @began_at.setter
    def began_at(self, when: float | None) -> None:
        self._began_at = when

    def add_text(self, text: str) -> None:
        if self._ended:
            raise InvalidRequest("the utterance's text has ended")
        check_text_length(self._chars + len(text))
        if text:
            self._texts.append(text)
            self._chars += len(text)
        if self._current:
            self._current.add_text(text)

    def end_piece(self) -> None:
        if self._cuts[-1:] != [self._chars]:
            self._cuts.append(self._chars)
        if self._current:
            self._current.end_piece()

    def end_text(self) -> None:
        self._ended = True
        if self._current:
            self._current.end_text()

    def report_played(self, samples: int) -> None:
        if self._current and self._last and samples > self._first_sample:
            own = samples - self._first_sample
            self._current.report_played(own * self._source_rate // self._last.sample_rate)

    async def __aiter__(self) -> AsyncIterator[Chunk | Notice]:
        while True:
            assert self._current
            try:
                async for item in self._current:
                    yield self._adopt(item) if isinstance(item, Chunk) else item
                return
            except Unavailable as error:
                is_spoken = self._ended and self._resume_char == self._chars > 0
                if is_spoken and isinstance(error, WorkerLost):
                    return  # only the word that it was done is missing
                await self._leave(error)
            if self._last and self._broken_at is not None:
                yield self._breath(self._last, self._broken_at)
            await self.take_slot(wait=True)

    async def take_slot(self, *, wait: bool) -> None:
        deadline = asyncio.get_running_loop().time() + self._timeout_s * wait
        while True:
            refusals = []
            for request in self._choices:
                try:
                    admitted = await self._slot.enter_async_context(self._engines.speak(request))
                except EngineError as error:
                    refusals.append(error)
                    if not (isinstance(refusals[0], Unavailable) or self._may_pass(refusals[0])):
                        raise
                    continue
                if self._closed:  # by another task than the one that reads
                    await self.close()
                    raise Unavailable("the utterance was cancelled")
                return self._go_on(admitted, request)
            if not self._may_pass(refusals[0]) or asyncio.get_running_loop().time() >= deadline:
                raise refusals[0]
            await asyncio.sleep(_RETRY_S)

    async def close(self) -> None:
        self._closed = True
        await self._slot.aclose()

    def _may_pass(self, refusal: EngineError) -> bool:
        """New speech is refused by a full engine. Speech that was under way waits for a slot."""
        return isinstance(refusal, WorkerLost) or (
            isinstance(refusal, Overloaded) and self._resuming
        )

    async def _leave(self, error: Unavailable) -> None:
        """Raises the error if there is no voice left to try."""
        if self._closed:
            raise error
        self._began_at, self._current, self._resuming = self.began_at, None, True
        await self._slot.__aexit__(type(error), error, error.__traceback__)
        self._losses += 1
        # Where the server behind a worker has failed, so would another worker.
        if self._losses >= _LOSSES_PER_PIECE or not isinstance(error, WorkerLost):
            self._choices.remove(self._speaking)
            self._losses = 0
        if not self._choices:
            raise error
        logger.warning("An utterance has lost its engine, and will go on: %s", error)

    def _go_on(self, utterance: Utterance, request: SpeechRequest) -> None:
        self._current, self._speaking, self._resampler = utterance, request, None
        self._first_char, self._first_sample = self._resume_char, self._given_samples
        text, cuts = "".join(self._texts), [at for at in self._cuts if at > self._first_char]
        for start, end in pairwise([self._first_char, *cuts]):
            utterance.add_text(text[start:end])
            utterance.end_piece()
        if rest := text[max([self._first_char, *cuts]) :]:
            utterance.add_text(rest)
        if self._ended:
            utterance.end_text()

    def _adopt(self, chunk: Chunk) -> Chunk:
        """Words that are said a second time have been counted, and so have an empty span."""
        self._source_rate = chunk.sample_rate
        reached = self._first_char + chunk.span[1]
        if self._resuming:
            spoken = self._last.span[1] if self._last else 0
            chunk = replace(
                self._resampled(chunk),
                span=(spoken, max(spoken, reached)),
                piece_start=self._first_char + chunk.piece_start,
            )
        if chunk.ends_piece:
            self._resume_char, self._losses, self._broken_at = reached, 0, None
        elif chunk.pcm.any():
            self._broken_at = int(chunk.pcm[-1])
        return self._give(chunk)

    def _resampled(self, chunk: Chunk) -> Chunk:
        if not (self._given_samples and self._last) or self._last.sample_rate == chunk.sample_rate:
            return chunk
        rate = self._last.sample_rate
        resampler = self._resampler or soxr.ResampleStream(chunk.sample_rate, rate, 1, "float32")
        self._resampler = None if chunk.ends_piece else resampler
        samples = np.divide(chunk.pcm, 32768, dtype=np.float32)
        pcm = to_pcm(resampler.resample_chunk(samples, last=chunk.ends_piece))
        return replace(chunk, pcm=pcm, sample_rate=rate)

    def _breath(self, last: Chunk, level: int) -> Chunk:
        """It starts from where the sound broke off, which would otherwise click."""
        pcm: Pcm = np.zeros(round(_BREATH_S * last.sample_rate), np.int16)
        fade = round(_FADE_S * last.sample_rate)
        pcm[:fade] = np.linspace(level, 0, fade)
        self._broken_at = None
        span = (last.span[1],) * 2
        return self._give(Chunk(pcm, last.sample_rate, span, piece_start=last.piece_start))

    def _give(self, chunk: Chunk) -> Chunk:
        self._last = chunk
        self._given_samples += len(chunk.pcm)
        return chunk
