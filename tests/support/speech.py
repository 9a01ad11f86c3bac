"""For the tests of the speech APIs."""

import asyncio
import io

import av
import numpy as np

from media_server.playout.phrase_cache import PhraseCache
from tests.support.doubles import ToneBackend, until
from tests.support.servers import get

THREE = "One thing here. Another thing there. And a third."
# Over an hour of tones, so it is still being spoken whenever a test wants to stop it.
ENDLESS = "This goes on and on. " * 4000


class ScriptedBackend(ToneBackend):
    """Counts tokens, and does to a piece what `mishaps` has for a word in it."""

    def __init__(self, rate=24000, slots=4, **mishaps):
        super().__init__(slots)
        self.rate = rate
        self.mishaps = mishaps
        self.silent = False

    def sample_rate(self, voice):
        return self.rate

    def step(self, jobs):
        return [self._amend(progress) for progress in super().step(jobs)]

    def _amend(self, progress):
        progress = progress._replace(output_tokens=7, input_tokens=3 * progress.done)
        if self.silent:
            progress = progress._replace(pcm=progress.pcm[:0])
        for word, changes in self.mishaps.items():
            if progress.done and word in progress.job.piece.text:
                progress = progress._replace(**changes)
        return progress


def leave_phrases_unmade(monkeypatch):
    """For tests that count the engine's work, to which the calls' fixed phrases would add."""
    monkeypatch.setattr(PhraseCache, "run", lambda self: asyncio.Event().wait())


def samples(data):
    return np.frombuffer(data, "<i2")


def decode(data, rate=24000):
    resampler = av.AudioResampler("s16", "mono", rate)
    with av.open(io.BytesIO(data)) as container:
        frames = [out for frame in container.decode(audio=0) for out in resampler.resample(frame)]
    frames += resampler.resample(None)
    return np.concatenate([np.zeros(0, np.int16), *(frame.to_ndarray()[0] for frame in frames)])


async def speak(http, path="/v1/audio/speech", **fields):
    async with http.post(path, json=fields) as response:
        assert response.status == 200, await response.text()
        return await response.read()


async def pcm_of(http, text, **fields):
    return samples(await speak(http, input=text, response_format="pcm", **fields))


async def reaches(http, id, state):
    """The request's record, once it is in this state."""

    async def record():
        records = (await get(http, "/v1/requests"))["data"]
        return next((r for r in records if (r["id"], r["state"]) == (id, state)), None)

    return await until(record)


async def goes_idle(http, backend):
    async def idle():
        return not (await get(http, "/v1/stats"))["active_requests"] and not backend.held

    await until(idle)
