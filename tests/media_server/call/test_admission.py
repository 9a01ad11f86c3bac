"""A call is admitted only if the engine can serve it."""

from contextlib import AsyncExitStack

import pytest

from media_server.audio.vad import WebRtcVad
from media_server.call import registry
from media_server.call.registry import Calls, calls_for
from media_server.turns.listener import ListenerConfig
from tests.support.doubles import BenchLeg, ToneBackend, until
from tests.support.workers import client_of
from tts_engine.engine.admission import AudioPace


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


def paced(cost, slots=16):
    backend = ToneBackend(slots)
    backend.headroom = AudioPace(cost, threads=1)
    return backend


def calls_on(stack, synthesizer, **options):
    calls = Calls(synthesizer, ListenerConfig(WebRtcVad), 16, **options)
    stack.push_async_callback(calls.close)
    return calls


def test_larger_engines_are_shared_by_more_calls_for_each_stream():
    assert [calls_for(streams) for streams in (1, 2, 4, 7, 12, 100)] == [1, 2, 6, 12, 21, 175]


@pytest.mark.parametrize(
    ("workers", "admitted"),
    [([(0.25,)], 4), ([(0.21,), (0.21,)], 14), ([(5.0,)], 1), ([(0.01, 2)], 2), ([(0.01,)], 16)],
    ids=["by pace", "two workers", "too slow", "by slots", "by --max-calls"],
)
async def test_calls_are_admitted_by_the_measured_pace(stack, workers, admitted):
    client, _ = await client_of(stack, *(paced(*each) for each in workers))
    calls = calls_on(stack, client)
    while not (refusal := calls.refusal()):
        calls.open(BenchLeg())
    assert (len(calls.live), refusal.code) == (admitted, "too_many_calls")


@pytest.mark.parametrize(("fallback", "code"), [(None, "unavailable"), ("other/440", None)])
async def test_an_engine_that_is_down_takes_no_call_without_a_fallback(stack, fallback, code):
    extras = {"other": ToneBackend()}
    client, (main,) = await client_of(stack, ToneBackend(), extras=extras, fallback_voice=fallback)
    calls = calls_on(stack, client)
    assert calls.refusal() is None
    await main.die()
    await client.refresh()

    async def is_down():
        return not (await client.status()).workers[0].up

    await until(is_down)
    assert getattr(calls.refusal(), "code", None) == code


async def test_the_server_may_have_a_reason_of_its_own(stack):
    client, _ = await client_of(stack, ToneBackend())
    refusal = calls_on(stack, client, not_ready=lambda: "still loading").refusal()
    assert (refusal.code, str(refusal)) == ("unavailable", "still loading")


async def test_a_reservation_holds_room_until_it_is_released_or_lapses(stack, monkeypatch):
    client, _ = await client_of(stack, paced(5.0))
    calls = calls_on(stack, client)
    calls.reserve("a")
    assert calls.refusal().code == "too_many_calls"
    calls.release("a")
    monkeypatch.setattr(registry, "RESERVATION_S", 0)
    calls.reserve("b")
    assert calls.refusal() is None
