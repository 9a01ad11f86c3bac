"""Simulated listeners, who play what an engine gives them in real time."""

import asyncio
import random
import time
from contextlib import suppress
from dataclasses import dataclass

from sayline_core.errors import EngineError, Overloaded
from tts_engine.interface import Chunk, Sampling, SpeechRequest, Synthesizer, Utterance

# A call's playout underruns when less than a packet and a fade is buffered.
_RESERVE_S = 0.025
_REPORT_EVERY_S = 0.08
_RETRY_S = 1.0
_TOKENS_PER_S = 82
_LEAD_IN_S = 0.5
# With the random weights' tokenizer, these make prompts of 20 to 60 tokens.
_CHARS_PER_S, _EXTRA_CHARS = 15, 5
_MIN_S, MAX_S = 2, 10
# This is early enough that even the shortest utterance is still being synthesised.
_CANCEL_WITHIN_S = (0.2, 0.8)
# About how many streams cancel their utterances at the end of a load. The rest keep it up.
_CANCELLERS = 16
_CANCELLING_S = 6
_PROSE = (
    "the people who live along the river say that it used to freeze every winter and that "
    "their parents walked across it to the market with baskets of bread and apples before the "
    "bridge was built and the first trains came through the valley on their way to the coast"
)
_WORDS = _PROSE.split()


@dataclass(frozen=True)
class Load:
    """So many utterances at once, each replaced when it has played.

    Those that begin within `seconds` are measured. The load is then kept up while they end, and
    after that, so as not to disturb them, while cancelling is timed.
    """

    streams: int
    seconds: float
    starts_at: float

    @property
    def measured_until(self) -> float:
        return self.starts_at + self.seconds

    @property
    def cancels_from(self) -> float:
        return self.measured_until + min(self.seconds, MAX_S)

    @property
    def ends_at(self) -> float:
        return self.cancels_from + min(self.seconds, _CANCELLING_S)

    def start_of(self, stream: int) -> float:
        stagger_s = min(self.seconds / 2, (_MIN_S + MAX_S) / 2)
        return self.starts_at + stream / self.streams * stagger_s


@dataclass
class Listener:
    """Plays from the first sound, as a call does, and waits after each underrun."""

    asked_at: float
    measured: bool = True
    first_pcm_s: float | None = None
    first_sound_s: float | None = None
    underruns: int = 0
    refused: bool = False
    # Whether the engine got to the utterance's end.
    whole: bool = False
    cancel_s: float | None = None
    samples: int = 0
    sample_rate: int = 1
    dry_at: float = 0.0

    @property
    def gapless(self) -> bool:
        return self.whole and self.samples > 0 and not self.underruns

    def receive(self, chunk: Chunk, now: float) -> None:
        if self.first_pcm_s is None:
            self.first_pcm_s = now - self.asked_at
        if not len(chunk.pcm):
            return
        if self.first_sound_s is None:
            self.first_sound_s = now - self.asked_at
        elif now > self.dry_at - _RESERVE_S:
            self.underruns += 1
        self.dry_at = max(self.dry_at, now)
        self.samples += len(chunk.pcm)
        self.sample_rate = chunk.sample_rate
        self.dry_at += len(chunk.pcm) / chunk.sample_rate

    def played(self, now: float) -> int:
        return max(0, self.samples - round(max(0.0, self.dry_at - now) * self.sample_rate))


async def time_first_sound(synthesizer: Synthesizer) -> Listener:
    """Times the first sound of a sentence of 20 words, on an idle engine."""
    while (await synthesizer.status()).active_requests:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.1)
    listener = Listener(time.monotonic())
    async with synthesizer.speak(SpeechRequest()) as utterance:
        utterance.add_text(" ".join(_WORDS[:20]) + ".")
        utterance.end_text()
        async for item in utterance:
            if isinstance(item, Chunk):
                listener.receive(item, time.monotonic())
            if listener.samples:
                break
    return listener


async def run_streams(synthesizer: Synthesizer, load: Load, streams: range) -> list[Listener]:
    """Play these streams of a load."""
    listeners: list[Listener] = []

    async def keep_listening(stream: int) -> None:
        chance = random.Random(stream)
        cancels = stream % max(1, load.streams // _CANCELLERS) == 0
        await asyncio.sleep(load.start_of(stream) - time.monotonic())
        while (now := time.monotonic()) < load.ends_at:
            listeners.append(listener := Listener(now, measured=now < load.measured_until))
            length_s, cancel_after_s = chance.uniform(_MIN_S, MAX_S), None
            if cancels and not listener.measured:
                cancel_after_s = max(0, load.cancels_from - now) + chance.uniform(*_CANCEL_WITHIN_S)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(None if listener.measured else load.ends_at):
                    await listen(synthesizer, listener, length_s, cancel_after_s)

    # What is under way at the end may finish, unless it is so slow that it has plainly failed.
    with suppress(TimeoutError):
        async with asyncio.timeout_at(load.measured_until + 2 * MAX_S):
            await asyncio.gather(*map(keep_listening, streams))
    return listeners


def utterance_of(length_s: float) -> tuple[str, Sampling]:
    """Random weights never choose to stop, so the length is given in tokens too."""
    words = random.Random(length_s).sample(_WORDS, len(_WORDS))  # which no prefix cache has seen
    text = " ".join(words)[: round(length_s * _CHARS_PER_S) + _EXTRA_CHARS].strip() + "."
    return text, Sampling(max_tokens=round((length_s + _LEAD_IN_S) * _TOKENS_PER_S))


async def listen(
    synthesizer: Synthesizer,
    listener: Listener,
    length_s: float,
    cancel_after_s: float | None = None,
) -> None:
    text, sampling = utterance_of(length_s)
    try:
        async with (
            asyncio.TaskGroup() as tasks,
            synthesizer.speak(SpeechRequest(sampling=sampling)) as utterance,
        ):
            utterance.add_text(text)
            utterance.end_text()
            # The reader is left running: were it cancelled, aiohttp would close the socket
            # without waiting for the worker's answer, which is what is being timed.
            playing = tasks.create_task(_play(utterance, listener))
            await asyncio.wait([playing], timeout=cancel_after_s)
            cancelled_at = None if playing.done() else time.monotonic()
    except* EngineError as errors:
        listener.refused, cancelled_at = bool(errors.subgroup(Overloaded)), None
    if cancelled_at:
        listener.cancel_s = time.monotonic() - cancelled_at
    else:
        await asyncio.sleep(listener.dry_at - time.monotonic() if listener.whole else _RETRY_S)


async def _play(utterance: Utterance, listener: Listener) -> None:
    loop = asyncio.get_running_loop()
    reporting: asyncio.TimerHandle

    def report() -> None:
        nonlocal reporting
        utterance.report_played(listener.played(time.monotonic()))
        reporting = loop.call_later(_REPORT_EVERY_S, report)

    reporting = loop.call_later(_REPORT_EVERY_S, report)
    try:
        with suppress(EngineError):
            async for item in utterance:
                if isinstance(item, Chunk):
                    listener.receive(item, time.monotonic())
            listener.whole = True
    finally:
        reporting.cancel()
