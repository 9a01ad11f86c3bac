import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from media_server.audio.vad import WebRtcVad
from media_server.call.call import Call
from media_server.call.messages import Say
from media_server.turns.listener import ListenerConfig
from sayline.app.engines.piper import PIPER_VOICES
from sayline_core.errors import ApiError, InvalidRequest, ModelError, Overloaded, Unavailable
from tests.support.audio import pitch
from tests.support.contract import Contract
from tests.support.doubles import BenchLeg, ToneBackend, until
from tests.support.servers import worker_in_process
from tests.support.speaking import speak_whole
from tests.support.voices import ToneCloner, add
from tts_engine.engine.engine import Engine
from tts_engine.interface import Sampling, SpeechRequest, Voices
from tts_engine.models.orpheus.family import MAYA1, ORPHEUS
from tts_engine.voices import prompts
from tts_engine.voices import registry as registry_module
from tts_engine.voices.aliases import ALIASES
from tts_engine.voices.catalog import Catalog
from tts_engine.voices.registry import open_voice_registry
from tts_engine.voices.store import Store
from tts_engine.voices.voice import Voice, VoiceSnapshot


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(registry_module, "_POLL_S", 0.02)
    monkeypatch.setattr(prompts, "_RETRY_S", 0.01)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


@asynccontextmanager
async def registry_on(backend, store):
    async with (
        Engine(backend).running() as engine,
        open_voice_registry(engine, store.path.parent) as registry,
    ):
        yield registry


async def spoken(registry, voice=None, **sampling):
    chunks = await speak_whole(registry, SpeechRequest(voice, Sampling(**sampling)), "Hello there.")
    return np.concatenate([chunk.pcm for chunk in chunks])


async def prompt_becomes(state, registry, name):
    await until(
        lambda: name in registry.voices.names and registry.describe(name)["prompt"] == state
    )


class TestContract(Contract):
    @pytest.fixture
    def wanted(self):
        return SpeechRequest("calm")

    @pytest.fixture
    async def synthesizer(self, store):
        add(store, "calm", base="nova", temperature=0.2)
        async with registry_on(ToneBackend(slots=2), store) as registry:
            yield registry


@pytest.mark.parametrize(
    "names, women, men",
    [
        (ORPHEUS.voices.names, {"tara", "leah", "jess", "mia", "zoe"}, {"leo", "dan", "zac"}),
        (MAYA1.voices.names, {"woman"}, {"man"}),
        (PIPER_VOICES.split(","), {"en_US-ljspeech-medium"}, {"en_US-john-medium"}),
        (["first", "second"], {"first"}, {"first"}),
    ],
)
def test_openais_names_stand_for_fitting_voices(names, women, men):
    catalog = Catalog(Voices(names), VoiceSnapshot())
    female = {"alloy", "coral", "marin", "nova", "sage", "shimmer"}
    assert (len(ALIASES), list(catalog.voices.names)) == (13, list(names))
    assert {catalog.resolve(alias).source for alias in female} == women
    assert {catalog.resolve(alias).source for alias in set(ALIASES) - female} == men


def test_who_wins_a_name(store):
    for name in ("tara", "max", "nova"):
        add(store, name, base="leo")
    catalog = Catalog(Voices(["tara", "leo", "onyx"], ["max", "echo"]), store.read())
    meant = [catalog.resolve(name).source for name in ("tara", "max", "nova", "onyx", "echo")]
    assert meant == ["tara", "leo", "leo", "onyx", "echo"]


def test_nothing_is_known_until_the_engine_is(store):
    add(store, "ada", 500)
    add(store, "calm", base="alloy")
    with pytest.raises(Unavailable):
        Catalog(Voices(), store.read()).voices.choose("ada")


async def test_speaks_each_kind_of_voice(store):
    add(store, "ada", 500, language="English")
    add(store, "old", description="An old man")
    add(store, "high", base="1000")
    add(store, "calm", base="ada", language="de")
    async with registry_on(backend := ToneCloner(), store) as registry:
        assert registry.voices.names == ("440", "1000", "ada", "old", "high", "calm")
        heard = [pitch(await spoken(registry, name)) for name in (None, *registry.voices.names[2:])]
    assert heard == [440, 500, 300, 1000, 500]
    assert [job.voice for job in backend.started] == ["440", "", "An old man", "1000", ""]
    assert [job.language for job in backend.started] == [None, "en", None, None, "de"]
    assert [(r.transcript, r.language) for r in backend.cloned] == [("A tone.", "en")]


async def test_the_request_beats_the_preset_which_beats_its_base(store):
    store.pin("440", 1)
    add(store, "base", base="alloy", temperature=0.1, top_p=0.5, top_k=9)
    add(store, "top", base="base", temperature=0.2, seed=2)
    async with registry_on(backend := ToneCloner(), store) as registry:
        for voice in (None, "base", "top"):
            await spoken(registry, voice)
        await spoken(registry, "top", temperature=0.0, seed=0)
    base = Sampling(temperature=0.1, top_p=0.5, top_k=9, seed=1)
    assert [job.sampling for job in backend.started] == [
        Sampling(seed=1),
        base,
        replace(base, temperature=0.2, seed=2),
        replace(base, temperature=0.0, seed=0),
    ]


async def test_with_no_voice_of_its_own_an_engine_speaks_as_the_first_clone(store):
    async with (
        worker_in_process(ToneCloner(names=(), described=False)) as worker,
        open_voice_registry(worker, store.path.parent) as registry,
    ):
        with pytest.raises(InvalidRequest, match="no voice yet"):
            await spoken(registry, "alloy")
        add(store, "calm", base="alloy")
        add(store, "ada", 500)
        add(store, "bo", 600)
        await until(lambda: registry.voices.names == ("ada", "calm", "bo"))
        assert [pitch(await spoken(registry, name)) for name in (None, "onyx", "calm")] == [500] * 3

        call = Call(leg := BenchLeg(), registry, ListenerConfig(WebRtcVad))
        running = asyncio.create_task(call.run(60))
        call.connected()
        call.say(Say(text="Hello there."))
        while not leg.of("speech.ended"):
            await leg.play(0.02)
        call.end("hangup")
        await running
        assert pitch(leg.audio) == pytest.approx(500, abs=5)


async def test_a_voice_that_the_engines_cannot_speak_says_why(store):
    add(store, "ada", 500)
    add(store, "old", description="An old man")
    add(store, "calm", base="tara")
    add(store, "440", base="1000")
    whys = {"ada": "no engine that can clone", "old": "the description", "calm": "'tara'"}
    async with registry_on(ToneBackend(), store) as registry:
        assert registry.voices.names == ("440", "1000")
        for name, why in whys.items():
            with pytest.raises(InvalidRequest, match=f"'{name}' cannot be spoken: .*{why}"):
                await spoken(registry, name)
            assert why in registry.describe(name)["problem"]
        assert "engine's own voice" in registry.describe("440")["problem"]
    assert len(store.read().voices) == 4


async def test_prompts_are_computed_beforehand_and_hold_no_speech_up(store):
    add(store, "ada", 500)
    add(store, "bad", 600, ref_text="A mumble.")
    (backend := ToneCloner()).may_clone.clear()
    async with registry_on(backend, store) as registry:
        assert pitch(await spoken(registry)) == 440
        assert registry.describe("ada")["prompt"] == "pending"
        backend.may_clone.set()
        await prompt_becomes("ready", registry, "ada")
        await prompt_becomes("failed", registry, "bad")
        assert registry.describe("bad")["problem"] == "nobody could make that out"
        assert len(backend.cloned) == 1
        assert (pitch(await spoken(registry, "ada")), len(backend.cloned)) == (500, 1)


async def test_a_prompt_takes_no_slot_and_needs_none(store):
    (backend := ToneCloner(slots=1)).may_clone.clear()
    async with (
        worker_in_process(backend) as worker,
        open_voice_registry(worker, store.path.parent) as registry,
    ):
        try:
            add(store, "ada", 500)
            await until(backend.is_cloning.is_set)
            assert (await registry.status()).active_requests == 0
            assert pitch(await spoken(registry)) == 440
        finally:
            backend.may_clone.set()
        async with registry.speak(SpeechRequest()):
            add(store, "bo", 600)
            await prompt_becomes("ready", registry, "bo")


async def test_a_registry_for_one_utterance_prepares_no_other_voice(store):
    add(store, "ada", 500)
    add(store, "bo", 600)
    async with (
        Engine(backend := ToneCloner()).running() as engine,
        open_voice_registry(engine, store.path.parent, once=True) as registry,
    ):
        assert (pitch(await spoken(registry, "bo")), len(backend.cloned)) == (600, 1)


async def test_first_use_computes_a_prompt_that_was_put_off(store, monkeypatch):
    monkeypatch.setattr(prompts, "CACHED_PROMPTS", 1)
    add(store, "ada", 500)
    add(store, "bo", 600)
    async with registry_on(backend := ToneCloner(slots=1), store) as registry:
        await prompt_becomes("ready", registry, "ada")
        with patch.object(backend, "clone", side_effect=Overloaded("it is short of memory")):
            add(store, "cy", 700)
            await prompt_becomes("deferred", registry, "cy")
        assert (registry.describe("bo")["prompt"], len(backend.cloned)) == ("deferred", 1)
        assert [pitch(await spoken(registry, name)) for name in ("bo", "cy")] == [600, 700]


async def test_follows_other_writers_and_outlives_damage(store, caplog):
    add(store, "ada", 500)
    async with registry_on(ToneCloner(), store) as registry:
        add(store, "ada", 600, replace=True)
        add(store, "high", base="1000")
        await until(lambda: "high" in registry.voices.names)
        assert pitch(await spoken(registry, "ada")) == 600
        (backup := store.path.with_name("backup")).write_bytes(store.path.read_bytes())
        with store.path.open("r+b") as file:
            file.write(b"?" * 100)
        await until(lambda: "is damaged" in caplog.text)
        assert pitch(await spoken(registry, "high")) == 1000
        with pytest.raises(ApiError, match="is damaged"):
            await registry.pin("high", 1)
        with pytest.raises(ModelError, match="is damaged"):
            async with registry_on(ToneCloner(), store):
                pass
        backup.replace(store.path)
        store.remove("high")
        await until(lambda: "high" not in registry.voices.names)


async def test_a_shared_registry_answers_only_after_the_others_have_looked(tmp_path, monkeypatch):
    async with (
        Engine(ToneCloner()).running() as engine,
        open_voice_registry(engine, tmp_path, shared=True) as one,
        open_voice_registry(engine, tmp_path, shared=True) as other,
    ):
        # A loaded machine may be slow to lend a thread, and that is not the point here.
        async def at_once(function, *args):
            return function(*args)

        monkeypatch.setattr(asyncio, "to_thread", at_once)
        await one.register(Voice("high", "preset", "1000"), None, seed=None, replace=False)
        assert "high" in other.voices.names
        await other.remove("high")
        assert "high" not in one.voices.names
