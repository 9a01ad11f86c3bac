"""Simulated listeners, who play what an engine gives them in real time."""

import asyncio
import random
import time
from contextlib import suppress
from dataclasses import dataclass

from tts_engine.interface import (
    Chunk,
    Overloaded,
    Sampling,
    SpeechRequest,
    Synthesizer,
    Utterance,
)

START_DELAY_S = 0.06
_REPORT_EVERY_S = 0.08
_TOKENS_PER_S = 82
_CHARS_PER_S = 15
_SHORTEST_S, _LONGEST_S = 2, 10
_PROSE = (
    "the people who live along the river say that it used to freeze every winter and that "
    "their parents walked across it to the market with baskets of bread and apples before the "
    "bridge was built and the first trains came through the valley on their way to the coast"
)
_WORDS = _PROSE.split()


@dataclass
class Listener:
    """Starts `START_DELAY_S` after the first audio, and waits whenever it has run dry."""

    asked_at: float
    first_audio_s: float | None = None
    underruns: int = 0
    refused: bool = False
    samples: int = 0
    sample_rate: int = 1
    dry_at: float = 0.0

    def receive(self, chunk: Chunk, now: float) -> None:
        if self.first_audio_s is None:
            self.first_audio_s = now - self.asked_at
            self.dry_at = now + START_DELAY_S
        elif now > self.dry_at:
            self.underruns += 1
            self.dry_at = now
        self.samples += len(chunk.pcm)
        self.sample_rate = chunk.sample_rate
        self.dry_at += len(chunk.pcm) / chunk.sample_rate

    def played(self, now: float) -> int:
        return max(0, self.samples - round(max(0.0, self.dry_at - now) * self.sample_rate))


async def time_first_audio(synthesizer: Synthesizer) -> float:
    """For a sentence of 20 words, on an idle engine."""
    while (await synthesizer.status()).active_requests:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.1)
    began = time.monotonic()
    async with synthesizer.speak(SpeechRequest()) as utterance:
        utterance.add_text(" ".join(_WORDS[:20]) + ".")
        utterance.end_text()
        await anext(aiter(utterance))
        return time.monotonic() - began


async def run_load(synthesizer: Synthesizer, streams: int, seconds: float) -> list[Listener]:
    """Keep `streams` utterances playing, each replaced when it has played."""
    listeners: list[Listener] = []
    ends_at = time.monotonic() + seconds

    async def keep_listening(index: int) -> None:
        chance = random.Random(index)
        await asyncio.sleep(index / streams * min(seconds / 2, (_SHORTEST_S + _LONGEST_S) / 2))
        while time.monotonic() < ends_at:
            listeners.append(listener := Listener(time.monotonic()))
            await _listen(synthesizer, listener, chance)

    # What is under way at the end may finish, unless it is so slow that it has plainly failed.
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds + 2 * _LONGEST_S):
            await asyncio.gather(*map(keep_listening, range(streams)))
    return listeners


async def _listen(synthesizer: Synthesizer, listener: Listener, chance: random.Random) -> None:
    length_s = chance.uniform(_SHORTEST_S, _LONGEST_S)
    words = " ".join(_WORDS[chance.randrange(12) :])
    text = words[: round(length_s * _CHARS_PER_S)].rpartition(" ")[0] + "."
    # Random weights never choose to stop, so the length is given too.
    sampling = Sampling(max_tokens=round(length_s * _TOKENS_PER_S))
    try:
        async with synthesizer.speak(SpeechRequest(sampling=sampling)) as utterance:
            utterance.add_text(text)
            utterance.end_text()
            reporter = asyncio.create_task(_keep_reporting(utterance, listener))
            try:
                async for item in utterance:
                    if isinstance(item, Chunk):
                        listener.receive(item, time.monotonic())
            except asyncio.CancelledError:
                listener.underruns += 1  # it never got its end
                raise
            finally:
                reporter.cancel()
    except Overloaded:
        listener.refused = True
        await asyncio.sleep(1)
    await asyncio.sleep(listener.dry_at - time.monotonic())


async def _keep_reporting(utterance: Utterance, listener: Listener) -> None:
    while True:
        await asyncio.sleep(_REPORT_EVERY_S)
        utterance.report_played(listener.played(time.monotonic()))
