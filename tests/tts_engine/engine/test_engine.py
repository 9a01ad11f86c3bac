import asyncio
from unittest.mock import patch

import pytest

from sayline_core.errors import EngineError, Overloaded, Unavailable
from tests.support.doubles import ToneBackend, until
from tests.support.speaking import speak_whole
from tts_engine.engine.admission import StepPace
from tts_engine.engine.backend import OutOfMemory
from tts_engine.engine.engine import Engine
from tts_engine.interface import SpeechRequest

LONG = "a long text " * 10


def begin(utterance, text=LONG):
    utterance.add_text(text)
    utterance.end_text()


async def test_cancelling_in_mid_step_frees_the_job_before_any_other_step():
    backend = ToneBackend()
    backend.gate.clear()
    async with Engine(backend).running() as engine:
        async with engine.speak(SpeechRequest()) as utterance:
            begin(utterance)
            await until(lambda: backend.steps == 1)
        assert (await engine.status()).active_requests == 1
        backend.gate.set()
        await until(lambda: not backend.held)
        assert ((await engine.status()).active_requests, backend.steps) == (0, 1)


async def test_stopping_leaves_the_back_end_holding_nothing():
    backend = ToneBackend()
    async with Engine(backend).running() as engine, engine.speak(SpeechRequest()) as utterance:
        begin(utterance)
        await until(lambda: backend.held)
    assert not backend.held


async def test_a_full_cache_delays_admitted_work_and_refuses_new():
    backend = ToneBackend(slots=4, room=1)
    async with Engine(backend).running() as engine:
        async with engine.speak(SpeechRequest()) as hog:
            begin(hog)
            await until(lambda: backend.held)
            waiting = asyncio.create_task(speak_whole(engine, SpeechRequest(), "Hello."))
            await until(lambda: engine._scheduler.starved)
            with pytest.raises(Overloaded, match="cache"):
                await engine.speak(SpeechRequest(), wait=False).__aenter__()
        assert sum(len(chunk.pcm) for chunk in await waiting) == 6 * 1200
        assert await speak_whole(engine, SpeechRequest(), "Me too.")


async def test_a_piece_that_waits_for_cache_does_not_hold_back_those_who_have_it():
    backend = ToneBackend(room=1)
    backend.gate.clear()
    async with (
        Engine(backend).running() as engine,
        engine.speak(SpeechRequest()) as holder,
        engine.speak(SpeechRequest()) as waiter,
    ):
        begin(holder)
        begin(waiter)
        backend.gate.set()
        await until(lambda: backend.steps == 10)  # its whole lead, which its listener may need


async def test_credit_is_given_only_for_audio_that_was_read():
    backend = ToneBackend()
    async with Engine(backend).running() as engine, engine.speak(SpeechRequest()) as utterance:
        begin(utterance)
        for _ in range(50):
            utterance.report_played(10**9)
            await asyncio.sleep(0.005)
        await until(lambda: backend.steps >= 10)
        assert backend.steps == 10


async def test_text_that_the_model_rejects_fails_that_utterance_alone():
    async with Engine(ToneBackend()).running() as engine:
        bad, good = await asyncio.gather(
            speak_whole(engine, SpeechRequest(), "This is unspeakable."),
            speak_whole(engine, SpeechRequest(), "Fine."),
            return_exceptions=True,
        )
    assert isinstance(bad, EngineError)
    assert "This is unspeakable." in str(bad)
    assert good[-1].span[1] == 5


async def test_a_failed_step_stops_the_engine_and_tells_every_utterance():
    async with Engine(ToneBackend()).running() as engine, engine.speak(SpeechRequest()) as idle:
        with pytest.raises(Unavailable):
            await speak_whole(engine, SpeechRequest(), "explode right now")
        with pytest.raises(Unavailable):
            await anext(aiter(idle))
        with pytest.raises(Unavailable):
            await engine.status()


async def test_with_no_memory_for_any_step_utterances_are_refused_and_the_engine_lives(monkeypatch):
    monkeypatch.setattr("tts_engine.engine.scheduler.CRAMPED_S", 0.02)
    monkeypatch.setattr("tts_engine.engine.scheduler.MEMORY_TIMEOUT_S", 0.1)
    backend = ToneBackend()
    async with Engine(backend).running() as engine:
        with patch.object(backend, "step", side_effect=OutOfMemory):
            speaking = [speak_whole(engine, SpeechRequest(), LONG) for _ in range(3)]
            errors = await asyncio.gather(*speaking, return_exceptions=True)
        assert [str(error) for error in errors] == ["the engine has run out of memory"] * 3
        await until(lambda: not backend.held and engine._scheduler.next_deadline(0) is None)
        assert await speak_whole(engine, SpeechRequest(), "Fine.")


async def test_steps_are_timed_and_a_slow_engine_takes_one_stream_only():
    backend = ToneBackend()
    backend.headroom = StepPace(1e-6, 0, audio_s=2e-6, batch_size=4)  # which no real step can match
    assert backend.headroom.allows(4, now=0)
    async with Engine(backend).running() as engine, engine.speak(SpeechRequest()) as utterance:
        with patch("tts_engine.engine.admission._MEMORY_S", 1e-6):
            begin(utterance)
            await until(lambda: backend.steps >= 10)
        with pytest.raises(Overloaded, match="cannot keep up with more than its 1 "):
            await engine.speak(SpeechRequest(), wait=False).__aenter__()
