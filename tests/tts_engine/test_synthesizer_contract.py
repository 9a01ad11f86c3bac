"""What every `Synthesizer` must do. Each one here has two seats."""

import asyncio
from contextlib import AsyncExitStack
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from aiohttp import web

from tests.support.doubles import ToneBackend, until
from tests.support.llm import make_orpheus
from tts_engine.engine import Engine
from tts_engine.interface import (
    LEAD_S,
    MAX_TEXT_CHARS,
    InvalidRequest,
    Overloaded,
    SpeechRequest,
)
from tts_engine.whole import speak_whole
from tts_engine.worker.client import WorkerClient
from tts_engine.worker.server import worker_app

FIRST, SECOND = "Of course.", " Please hold while I check your order."
ANY = SpeechRequest()


@pytest.fixture(scope="module")
def orpheus(tiny):
    return make_orpheus(tiny)


@pytest.fixture(params=["orpheus", "piper", "tone", "worker"])
def backend(request):
    if request.param in ("tone", "worker"):
        return ToneBackend(seats=2), request.param == "worker"
    return request.getfixturevalue(request.param), False


@pytest.fixture
async def synthesizer(backend):
    model, remote = backend
    async with AsyncExitStack() as stack:
        synthesizer = await stack.enter_async_context(Engine(model).running())
        if remote:
            path = Path(stack.enter_context(TemporaryDirectory())) / "socket"
            runner = web.AppRunner(worker_app(synthesizer))
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.UnixSite(runner, path).start()
            synthesizer = WorkerClient(path)
            stack.push_async_callback(synthesizer.close)
        yield synthesizer
        await idle(synthesizer)


async def idle(synthesizer):
    async def no_requests():
        return (await synthesizer.status()).active_requests == 0

    await until(no_requests)


def seconds(chunks):
    return sum(len(chunk.pcm) / chunk.sample_rate for chunk in chunks)


async def test_lists_its_voices(synthesizer):
    status = await synthesizer.status()
    assert len(status.voices.names) >= 2
    assert (status.voices, status.max_concurrent) == (synthesizer.voices, 2)


async def test_spans_cover_the_text_in_order(synthesizer):
    chunks = await speak_whole(synthesizer, ANY, FIRST + SECOND)
    spans = [chunk.span for chunk in chunks]
    assert (spans[0][0], spans[-1][1]) == (0, len(FIRST + SECOND))
    assert all(a[0] <= a[1] == b[0] for a, b in pairwise(spans))
    assert [chunk.drained for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    assert 2 < seconds(chunks) < 5


async def test_speaks_a_sentence_while_more_text_is_awaited(synthesizer):
    spans = []
    async with synthesizer.speak(ANY) as utterance:
        for char in FIRST:
            utterance.add_text(char)
        samples = 0
        async for chunk in utterance:
            samples += len(chunk.pcm)
            utterance.report_played(samples)
            if chunk.drained:
                spans.append(chunk.span[1])
            if chunk.drained and len(spans) == 1:
                utterance.add_text(SECOND)
                utterance.end_text()
    assert spans == [len(FIRST), len(FIRST + SECOND)]


async def test_stops_at_its_lead_until_it_hears_of_playback(synthesizer):
    chunks = []

    async def read(utterance):
        async for chunk in utterance:
            chunks.append(chunk)

    async with synthesizer.speak(ANY) as utterance:
        utterance.add_text(SECOND * 4)
        reader = asyncio.create_task(read(utterance))
        await until(lambda: seconds(chunks) >= LEAD_S - 1e-6)
        await asyncio.sleep(0.7)
        held = seconds(chunks)
        assert held < 2 * LEAD_S
        utterance.report_played(sum(len(chunk.pcm) for chunk in chunks))
        await until(lambda: seconds(chunks) >= held + LEAD_S - 1e-6)
        reader.cancel()


async def test_a_full_engine_refuses_and_leaving_frees_the_seat(synthesizer):
    async with synthesizer.speak(ANY) as one, synthesizer.speak(ANY):
        one.add_text(SECOND * 4)
        await anext(aiter(one))
        assert (await synthesizer.status()).active_requests == 2
        with pytest.raises(Overloaded, match="2"):
            await speak_whole(synthesizer, ANY, FIRST)
    await idle(synthesizer)
    assert await speak_whole(synthesizer, ANY, FIRST)


@pytest.mark.parametrize("text", ["", " \n", "*** ?!"])
async def test_text_with_nothing_to_say_ends_cleanly(synthesizer, text):
    assert await speak_whole(synthesizer, ANY, text) == []


async def test_refuses_bad_requests(synthesizer):
    with pytest.raises(InvalidRequest, match=r"unknown voice 'nöbody'; choose from \w"):
        await speak_whole(synthesizer, SpeechRequest("nöbody"), FIRST)
    async with synthesizer.speak(ANY) as utterance:
        with pytest.raises(InvalidRequest, match="at most"):
            utterance.add_text("a" * (MAX_TEXT_CHARS + 1))
        utterance.end_text()
        with pytest.raises(InvalidRequest, match="ended"):
            utterance.add_text("more")
