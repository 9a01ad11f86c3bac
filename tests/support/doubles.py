"""Stand-ins for a model, and for a transport."""

import asyncio
import threading

import numpy as np

from tests.support.audio import tone
from tts_engine.engine.backend import Backend, Progress
from tts_engine.interface import Voices

CHAR_S = 0.05
# The silence that the engine puts after a sentence which ends with none of its own.
PAUSE_S, PAUSE_SAMPLES = 0.27, 6480


class ToneBackend(Backend):
    """Says each character as 50 ms of a tone, two characters a step. The voice is the pitch."""

    name = "tone"
    piece_limit = 200

    def __init__(self, slots=4, room=None):
        self.voices = Voices(["440", "1000"])
        self.slots = self.batch_size = slots
        self.room = room or slots
        self.held = {}
        self.started = []
        self.steps = 0
        self.gate = threading.Event()
        self.gate.set()

    def sample_rate(self, voice):
        return 24000

    def start(self, job):
        if "unspeakable" in job.piece.text:
            raise ValueError("cannot say that")
        if len(self.held) >= self.room:
            return False
        self.held[job] = 0
        self.started.append(job)
        return True

    def step(self, jobs):
        self.steps += 1
        assert self.gate.wait(30)
        progress = []
        for job in jobs:
            text, start = job.piece.text, self.held[job]
            if "explode" in text[:start]:
                raise RuntimeError("the device is on fire")
            end = self.held[job] = min(start + 2, len(text))
            pcm = np.tile(tone(CHAR_S, hz=int(job.voice)), end - start)
            progress.append(Progress(job, pcm, end, done=end == len(text)))
            if end == len(text):
                self.release(job)
        return progress

    def release(self, job):
        self.held.pop(job, None)


class BenchLeg:
    """A leg whose clock the test turns by hand."""

    transport = "bench"
    sample_rate = 24000

    def __init__(self):
        self.events = []
        self.packets = []
        self.closed = False

    def attach(self, line):
        self.line = line

    def send(self, event):
        self.events.append(event)

    async def close(self):
        self.closed = True

    @property
    def audio(self):
        return np.concatenate(self.packets)

    def of(self, kind):
        return [event for event in self.events if event["type"] == kind]

    async def play(self, seconds, caller=None):
        """Pull this much, never faster than the engine can supply it, while `caller` talks."""
        for index in range(round(seconds / 0.02)):
            await self._let_the_engine_catch_up()
            if caller is not None:
                self.line.hear(caller[index * 320 : (index + 1) * 320])
            self.packets.append(self.line.pull())

    async def _let_the_engine_catch_up(self):
        await asyncio.sleep(0)
        async with asyncio.timeout(120):
            while self._awaits_audio():  # noqa: ASYNC110
                await asyncio.sleep(0.001)

    def _awaits_audio(self):
        speech = self.line.speech_queue.current
        if not speech or speech.buffer.at_rest or speech.buffer.available > 4800:
            return False
        # With open text and no audio yet, the engine may be waiting for the end of a sentence.
        return not speech.open or speech.buffer.available > 0


async def until(condition, timeout=20):
    """Wait for a condition, which may be a coroutine function, and return its value."""
    async with asyncio.timeout(timeout):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.005)
