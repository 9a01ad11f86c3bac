"""The real Sayline as the server, in each of the three dialects that it has."""

import asyncio
import wave
from contextlib import asynccontextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from sayline_core.errors import EngineError, InvalidRequest, Overloaded
from tests.support.audio import pitch, tone
from tests.support.contract import FIRST, SECOND, Contract, seconds
from tests.support.doubles import CHAR_S, ToneBackend, until
from tests.support.servers import get, run, tone_server
from tests.support.speaking import speak_whole
from tests.support.speech import leave_phrases_unmade
from tests.support.speech_servers import connected, engine_for
from tts_engine.interface import Reference, Sampling, SpeechRequest
from tts_engine.models.upstream import server as upstream

PLAIN = SpeechRequest()
HIGH = {"ref_audio_path": "1000", "prompt_lang": "en"}


class Cloner(ToneBackend):
    """A cloned voice has the pitch of its recording."""

    def __init__(self):
        super().__init__()
        self.voices = replace(self.voices, cloners=[self.name])

    def clone(self, reference, pcm):
        return str(round(pitch(pcm)))

    def step(self, jobs):
        for job in jobs:
            object.__setattr__(job, "voice", job.prompt or job.voice)
        return super().step(jobs)


@asynccontextmanager
async def sayline(backend=None, key=None):
    async with tone_server(backend, api_key=(key,) if key else ()) as http:
        url = str(http._base_url).rstrip("/")
        yield SimpleNamespace(
            http=http, url=url, key=key, kind="openai", given_voices={}, bodies=[]
        )


def pitch_of(chunks):
    return pitch(np.concatenate([chunk.pcm for chunk in chunks]), chunks[-1].sample_rate)


async def recording():
    return tone(4, hz=700)


CLONED = SpeechRequest(reference=Reference("ab" * 32, "Some words.", recording))


@pytest.fixture(autouse=True)
def no_fixed_phrases(monkeypatch):
    leave_phrases_unmade(monkeypatch)


class TestSayline(Contract):
    @pytest.fixture
    async def backend(self):
        async with sayline() as server, connected(server, slots=2) as backend:
            yield backend


@pytest.mark.parametrize(
    ("kind", "voices"), [("openai", {}), ("maya3", {}), ("gpt-sovits", {"1000": HIGH})]
)
async def test_the_voice_and_the_settings_reach_its_model(kind, voices):
    sampling = Sampling(temperature=0.5, top_p=0.7, top_k=9, repetition_penalty=1.2, seed=77)
    async with (
        sayline(model := ToneBackend(), key="key") as server,
        engine_for(server, kind=kind, voices=voices) as engine,
    ):
        chunks = await speak_whole(engine, SpeechRequest("1000", sampling, language="en"), FIRST)
    assert pitch_of(chunks) == pytest.approx(1000, abs=3)
    assert seconds(chunks) >= len(FIRST) * CHAR_S - 1e-6
    assert (model.started[-1].sampling, model.started[-1].language) == (sampling, "en")


async def test_what_only_sayline_takes_reaches_its_model_too():
    wanted = SpeechRequest(None, Sampling(max_tokens=700), first_chunk_frames=3, stop_token_ids=[5])
    async with sayline(model := ToneBackend()) as server, engine_for(server) as engine:
        assert engine.voices.names == ["440", "1000"]
        await speak_whole(engine, wanted, FIRST)
    job = model.started[-1]
    assert (job.sampling.max_tokens, job.first_chunk_frames, *job.stop_token_ids) == (700, 3, 5)


async def test_it_refuses_when_full_and_leaving_frees_its_slot(monkeypatch):
    async with sayline(model := ToneBackend(slots=1)) as server, engine_for(server) as engine:
        model.gate.clear()
        async with engine.speak(PLAIN) as utterance:
            utterance.add_text(SECOND)
            utterance.end_text()
            await until(lambda: model.held)
            with monkeypatch.context() as patch, pytest.raises(Overloaded, match="too many"):
                patch.setattr("tts_engine.engine.waiting_line.MAX_WAITING", 0)
                patch.setattr(upstream, "_TIMEOUT_S", 0)
                await speak_whole(engine, PLAIN, FIRST)

        async def cancelled():
            requests = (await get(server.http, "/v1/requests"))["data"]
            return "cancelled" in [request["state"] for request in requests]

        await until(cancelled)
        model.gate.set()
        assert await speak_whole(engine, PLAIN, FIRST + SECOND)


async def test_its_failure_in_mid_speech_is_an_error():
    async with sayline() as server, engine_for(server) as engine:
        with pytest.raises(EngineError, match="speech server"):
            await speak_whole(engine, PLAIN, "This will explode before its end.")


async def test_it_clones_even_after_losing_the_voice(monkeypatch):
    monkeypatch.setattr(upstream, "_TIDY_UP_S", 20)
    async with sayline(Cloner()) as server:
        async with engine_for(server) as engine:
            for lost in (False, True):
                if lost:
                    *_, name = (await get(server.http, "/v1/voices"))["voices"]
                    await server.http.delete(f"/v1/voices/{name}", raise_for_status=True)
                assert pitch_of(await speak_whole(engine, CLONED, FIRST)) == pytest.approx(
                    700, abs=3
                )

        async def taken_back():
            return (await get(server.http, "/v1/voices"))["voices"] == ["440", "1000"]

        await until(taken_back)


async def test_it_says_when_it_cannot_clone():
    async with sayline() as server, engine_for(server) as engine:
        with pytest.raises(InvalidRequest, match="no engine that can clone"):
            await speak_whole(engine, CLONED, FIRST)


async def test_the_options_lead_to_it(tmp_path):
    file = tmp_path / "out.wav"
    async with sayline(key="key") as server:
        flags = ["--engine", "openai", "--engine-url", server.url, "--engine-key", "key"]
        result = await asyncio.to_thread(run, "say", FIRST, "-o", file, "--voice", "1000", *flags)
    assert result.returncode == 0, result.stderr
    with wave.open(str(file)) as audio:
        pcm = np.frombuffer(audio.readframes(-1), np.int16)
        assert pitch(pcm, audio.getframerate()) == pytest.approx(1000, abs=3)
