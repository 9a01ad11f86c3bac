import asyncio
import threading
from contextlib import AsyncExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch

from sayline_core.errors import EngineError, InvalidRequest, Overloaded
from tests.support.audio import tone
from tests.support.doubles import ToneBackend, until
from tests.support.llm import make_orpheus
from tests.support.servers import worker_in_process
from tests.support.speaking import speak_whole
from tts_engine.engine.engine import Engine
from tts_engine.interface import Reference, Sampling, SpeechRequest
from tts_engine.models.orpheus.family import LAYOUT, MAYA1


class Cloner(ToneBackend):
    """Its prompt is the recording's length, which it takes for a pitch."""

    def __init__(self):
        super().__init__()
        self.voices = replace(self.voices, cloners=["tone"])
        self.cloned = []
        self.may_clone = threading.Event()
        self.may_clone.set()

    def clone(self, reference, pcm):
        self.cloned.append(reference.transcript)
        assert self.may_clone.wait(30)
        if reference.transcript == "broken":
            raise RuntimeError("the encoder is on fire")
        return len(pcm)

    def start(self, job):
        if job.prompt:
            object.__setattr__(job, "voice", str(job.prompt))
        return super().start(job)


def cloned(transcript, samples=600, loads=None, **request):
    async def load():
        if loads is not None:
            loads.append(transcript)
        return tone(samples / 24000)

    return SpeechRequest(reference=Reference(transcript[:9], transcript, load), **request)


@pytest.fixture(params=["here", "in a worker"])
async def cloning(request):
    backend = Cloner()
    async with AsyncExitStack() as stack:
        here = request.param == "here"
        running = Engine(backend).running() if here else worker_in_process(backend)
        yield backend, await stack.enter_async_context(running)
        backend.may_clone.set()


async def test_a_prompt_is_made_once_ahead_of_use_and_the_recording_is_read_once(cloning):
    (backend, synthesizer), loads, transcript = cloning, [], "𝕒" * 1000
    assert await speak_whole(synthesizer, cloned(transcript, loads=loads), "") == []
    assert backend.cloned == [transcript]
    assert await speak_whole(synthesizer, cloned(transcript, loads=loads), "Hello.")
    assert (backend.cloned, loads, backend.started[0].prompt) == ([transcript], [transcript], 600)


async def test_others_speak_while_a_prompt_is_made_and_it_outlives_the_one_who_asked(cloning):
    backend, synthesizer = cloning
    backend.may_clone.clear()
    first, second = (
        asyncio.create_task(speak_whole(synthesizer, cloned("mine"), "Hi.")) for _ in range(2)
    )
    await until(lambda: backend.cloned)
    assert await speak_whole(synthesizer, SpeechRequest(), "Meanwhile.")
    first.cancel()
    backend.may_clone.set()
    assert await second
    assert backend.cloned == ["mine"]


async def test_requests_for_a_prompt_alone_are_limited_and_checked(cloning, monkeypatch):
    monkeypatch.setattr("tts_engine.engine.engine._MAX_PROMPT_REQUESTS", 1)
    (backend, synthesizer), loads = cloning, []
    with pytest.raises(InvalidRequest, match="needs a reference"):
        await speak_whole(synthesizer, SpeechRequest(delivery="prompt"), "")
    request = cloned("mine", loads=loads, delivery="prompt")
    async with synthesizer.speak(request) as first:
        with pytest.raises(Overloaded, match="too many"):
            await speak_whole(synthesizer, request, "")
        assert [item async for item in first] == []
    assert await speak_whole(synthesizer, request, "This is not spoken.") == []
    assert (backend.cloned, loads, backend.started) == (["mine"], ["mine"], [])


async def test_a_failure_to_clone_ends_that_utterance_alone(cloning):
    _, synthesizer = cloning
    with pytest.raises(EngineError, match="could not clone"):
        await speak_whole(synthesizer, cloned("broken"), "Hi.")
    assert await speak_whole(synthesizer, cloned("fine"), "Hi.")


async def test_cloning_that_hangs_is_given_up_on(cloning, monkeypatch):
    monkeypatch.setattr("tts_engine.engine.prompt_cache._TIMEOUT_S", 0.05)
    backend, synthesizer = cloning
    backend.may_clone.clear()
    with pytest.raises(EngineError, match="could not clone"):
        await speak_whole(synthesizer, cloned("mine"), "Hi.")


async def test_the_prompt_used_longest_ago_is_dropped(cloning, monkeypatch):
    monkeypatch.setattr("tts_engine.engine.prompt_cache.CACHED_PROMPTS", 2)
    backend, synthesizer = cloning
    for name in "abacab":
        await speak_whole(synthesizer, cloned(name), "")
    assert backend.cloned == list("abcb")


async def test_an_engine_that_cannot_clone_says_so():
    assert not MAYA1.voices.cloners
    async with worker_in_process(ToneBackend()) as client:
        with pytest.raises(InvalidRequest, match="no engine that can clone") as refusal:
            await speak_whole(client, cloned("mine"), "Hi.")
    assert refusal.value.param == "voice"


@pytest.fixture(scope="module")
def orpheus(tiny):
    return make_orpheus(tiny)


async def test_orpheus_is_shown_the_recording_as_a_turn_of_its_own(orpheus, monkeypatch):
    prompts, add = [], orpheus._runner.add
    monkeypatch.setattr(orpheus._runner, "add", lambda r: prompts.append(r.prompt) or add(r))
    request = cloned("A tone", 5 * 2048, sampling=Sampling(max_tokens=28))
    async with Engine(orpheus).running() as engine:
        await speak_whole(engine, request, "Hi.")

    def turn(text):
        return [128259, 128000, *text, 128009, 128260, 128261, 128257]

    (prompt,), before, after = prompts, turn(b"A tone."), [128258, 128262, *turn(b"Hi.")]
    assert (prompt[: len(before)], prompt[len(before) + 35 :]) == (before, after)

    ids = np.reshape(prompt[len(before) : -len(after)], (5, 7))
    frames = ids - [LAYOUT.ids_at(frame_pos).start for frame_pos in range(7)]
    pcm = await request.reference.load()
    coarse, middle, fine = orpheus._snac.encode(torch.tensor(pcm)[None, None] / 32768)
    assert len(set(fine[0].tolist())) > 4
    assert frames[:, 0].tolist() == coarse[0].tolist()
    assert frames[:, [1, 4]].ravel().tolist() == middle[0].tolist()
    assert frames[:, [2, 3, 5, 6]].ravel().tolist() == fine[0].tolist()


async def test_orpheus_cannot_clone_without_the_words(orpheus):
    async with Engine(orpheus).running() as engine:
        with pytest.raises(InvalidRequest, match="needs the words"):
            await speak_whole(engine, cloned(""), "Hi.")


async def test_a_recording_that_fills_the_context_is_named_as_the_cause(orpheus, monkeypatch):
    monkeypatch.setattr(orpheus._runner, "context", 100)
    async with Engine(orpheus).running() as engine:
        with pytest.raises(InvalidRequest, match="register a shorter one"):
            await speak_whole(engine, cloned("A tone", 24000), "Hi.")
