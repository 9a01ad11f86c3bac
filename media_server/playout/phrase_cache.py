"""Keeps the audio of a server's fixed phrases, so that saying them needs no engine."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from sayline_core.audio.pcm import to_pcm
from sayline_core.errors import EngineError, InvalidRequest
from tts_engine.interface import Chunk, SpeechRequest, Synthesizer

logger = logging.getLogger(__name__)

WAIT_TEXT = "One moment, please."
_MAX_PHRASE_CHARS, _MAX_PHRASE_S = 1000, 120
_MAX_ENTRIES = 32
_TIMEOUT_S = 120.0
_MIN_RETRY_S, _MAX_RETRY_S = 0.25, 30.0

_Key = tuple[SpeechRequest, str]


class PhraseCache:
    """The default voice's phrases are made at start-up, and another voice's once it has said them.

    `resolve` replaces a voice's name by what it stands for now, so that a voice which has been
    registered anew is not spoken from its old audio.
    """

    def __init__(
        self,
        synthesizer: Synthesizer,
        *,
        wait_text: str,
        fallback_text: str,
        others: Sequence[str] = (),
        resolve: Callable[[SpeechRequest], SpeechRequest] = lambda request: request,
    ) -> None:
        self.wait_text = wait_text
        self.fallback_text = fallback_text
        texts = (*others, wait_text, fallback_text)
        self._texts = [text for text in texts if len(text) <= _MAX_PHRASE_CHARS]
        self._synthesizer = synthesizer
        self._resolve = resolve
        self._audio: dict[_Key, Sequence[Chunk]] = {}
        self._wanted: asyncio.Queue[_Key] = asyncio.Queue(_MAX_ENTRIES)

    def find(self, request: SpeechRequest, text: str) -> Sequence[Chunk]:
        """Empty unless the text is a fixed phrase whose audio has been made."""
        if text in self._texts:
            with suppress(EngineError, asyncio.QueueFull):
                if (key := self._key(request, text)) in self._audio:
                    return self._audio[key]
                self._wanted.put_nowait(key)
        return ()

    def find_or_beep(self, request: SpeechRequest, text: str) -> Sequence[Chunk]:
        """The phrase in the request's voice, or else in the default voice, or else two beeps."""
        default = SpeechRequest(pronounce=request.pronounce)
        return self.find(request, text) or self.find(default, text) or [_beeps()]

    async def run(self) -> None:
        """Fills the cache until it is cancelled."""
        for text in self._texts:
            delay_s = _MIN_RETRY_S
            while not await self._try_default(text):
                await asyncio.sleep(delay_s)
                if self._synthesizer.voices.known:
                    delay_s = min(2 * delay_s, _MAX_RETRY_S)
        startup_entries = len(self._audio)
        while True:
            with suppress(EngineError, TimeoutError):  # the next `find` asks for it again
                await self._make(await self._wanted.get())
            if len(self._audio) > _MAX_ENTRIES:
                del self._audio[list(self._audio)[startup_entries]]

    def _key(self, request: SpeechRequest, text: str) -> _Key:
        voice = self._synthesizer.voices.choose(request.voice)
        # A file is never handed to the fallback voice, and takes no slot from a call.
        return self._resolve(replace(request.narrowed_to(text), voice=voice, delivery="file")), text

    async def _try_default(self, text: str) -> bool:
        """Returns False if it is worth trying again."""
        try:
            await self._make(self._key(SpeechRequest(), text))
        except (EngineError, TimeoutError) as error:
            return isinstance(error, InvalidRequest)
        return True

    async def _make(self, key: _Key) -> None:
        if key in self._audio:
            return
        (request, text), chunks, samples = key, [], 0
        async with asyncio.timeout(_TIMEOUT_S), self._synthesizer.speak(request) as utterance:
            utterance.add_text(text)
            utterance.end_text()
            async for item in utterance:
                if not isinstance(item, Chunk):
                    logger.info("A fixed phrase is not cached, as it came out with %s", item.code)
                    return
                chunks.append(item)
                samples += len(item.pcm)
                if samples / item.sample_rate > _MAX_PHRASE_S:
                    logger.info("A fixed phrase is not cached, as its audio is too long")
                    return
                utterance.report_played(samples)
        if samples:
            self._audio[key] = chunks


@cache
def _beeps() -> Chunk:
    rate = 24_000
    times = np.arange(rate // 5) / rate
    beep = 0.15 * np.sin(2 * np.pi * 440 * times) * np.hanning(len(times))
    return Chunk(to_pcm(np.tile(beep, 2).astype(np.float32)), rate, (0, 0), drained=True)
