"""The waiting line, and responses that give way to calls."""

import asyncio
from contextlib import AsyncExitStack

import numpy as np
import pytest

from sayline_core.errors import Overloaded
from tests.support.doubles import ToneBackend, until
from tests.support.speaking import speak_whole
from tts_engine.engine import waiting_line
from tts_engine.engine.admission import AudioPace, StepPace
from tts_engine.engine.backend import Progress
from tts_engine.engine.engine import Engine
from tts_engine.engine.scheduler import Scheduler
from tts_engine.engine.slots import SHED_EVERY_S
from tts_engine.engine.stream import Stream
from tts_engine.interface import Chunk, SpeechRequest
from tts_engine.text import Splitter

FOUR = "Red one is the very first of them all. Blue two. Green three. Pink four."


def join(scheduler, delivery, now=0):
    stream = Stream(SpeechRequest("v", delivery=delivery), 1000, Splitter(100))
    stream.add_text(FOUR, now)
    stream.end_text()
    scheduler.admit(stream, now, wait=True)
    return stream


def served(scheduler, now=0):
    return list(dict.fromkeys(scheduler.plan(now).batch.values()))


def give(stream, ms, done=False):
    job = stream.jobs[0]
    stream.advance(Progress(job, np.full(ms, 3000, np.int16), len(job.piece.text) * done, done), 0)


def pace_for(streams):
    return StepPace(0, 0.8 / (streams + 0.01), audio_s=1, batch_size=8)


def test_calls_go_first_and_the_rest_in_turn():
    scheduler = Scheduler(1, 1)
    running, file, response, call, later_call = (
        join(scheduler, delivery) for delivery in ("call", "file", "stream", "call", "call")
    )
    for stream in (running, call, later_call, file, response):
        assert served(scheduler) == [stream]
        scheduler.remove(stream)
    assert (served(scheduler), scheduler.next_deadline(0)) == ([], None)


def test_a_newcomer_does_not_pass_the_line_when_a_slot_has_just_come_free():
    scheduler = Scheduler(1, 1)
    running, waiting = join(scheduler, "stream"), join(scheduler, "stream")
    scheduler.remove(running)
    join(scheduler, "stream")
    assert served(scheduler) == [waiting]


def test_a_line_full_of_requests_still_takes_a_call(monkeypatch):
    monkeypatch.setattr(waiting_line, "MAX_WAITING", 2)
    scheduler = Scheduler(1, 1)
    _, leaver, _ = (join(scheduler, delivery) for delivery in ("call", "stream", "file"))
    with pytest.raises(Overloaded, match="too many"):
        join(scheduler, "stream")
    assert join(scheduler, "call").is_waiting
    scheduler.remove(leaver)
    assert join(scheduler, "stream").is_waiting


def test_each_kind_has_its_deadline():
    scheduler = Scheduler(1, 1)
    _, response, call = (join(scheduler, delivery) for delivery in ("call", "stream", "call"))
    line = scheduler.slots.line
    assert [line.overdue(59), line.overdue(60)] == [None, call]
    scheduler.remove(call)
    assert [line.overdue(119), line.overdue(120)] == [None, response]


def test_a_response_ends_its_piece_for_a_call_and_resumes_before_newcomers():
    scheduler = Scheduler(1, 1)
    response, _ = join(scheduler, "stream"), join(scheduler, "stream")
    scheduler.plan(0)
    give(response, 1500)
    assert served(scheduler) == []
    call = join(scheduler, "call")
    assert served(scheduler) == [response]
    give(response, 100, done=True)
    assert served(scheduler) == [call]
    scheduler.remove(call)
    response.note_played(response.made_samples, 0)
    assert [job.piece.text for job in scheduler.plan(0).batch] == [" Blue two."]


def test_a_call_that_needs_only_time_takes_it_at_once_from_the_best_fed_response():
    scheduler = Scheduler(8, 8, pace_for(2))
    fed, thin = join(scheduler, "stream"), join(scheduler, "stream")
    scheduler.plan(0)
    give(fed, 400), give(thin, 200)
    call = join(scheduler, "call")
    assert served(scheduler) == [call, thin]
    scheduler.remove(call)
    assert served(scheduler) == [thin, fed]


def test_calls_never_displace_calls():
    scheduler = Scheduler(8, 8, pace_for(2))
    calls = [join(scheduler, "call") for _ in range(3)]
    assert served(scheduler) == calls[:2]


def test_when_the_engine_slows_down_the_responses_give_way_one_by_one():
    scheduler = Scheduler(8, 8, pace := pace_for(3))
    older, younger, call = (join(scheduler, delivery) for delivery in ("stream", "stream", "call"))
    assert served(scheduler) == [call, older, younger]
    for _ in range(20):
        pace.observe(3, 2.4, now=0)
    assert served(scheduler) == served(scheduler) == [call, older]
    assert served(scheduler, SHED_EVERY_S) == [call]


def test_a_serial_model_starts_nobody_while_a_listener_is_about_to_run_dry():
    scheduler = Scheduler(4, 1, start_margin_s=0.3)
    playing, new = join(scheduler, "call"), join(scheduler, "call")
    scheduler.plan(0)
    give(playing, 200)
    assert served(scheduler) == [playing]
    give(playing, 200)
    assert served(scheduler) == [new]


def test_work_that_nobody_is_about_to_need_leaves_part_of_a_step_free():
    scheduler = Scheduler(4, 2, background_size=1)
    join(scheduler, "file")
    assert len(scheduler.plan(0).batch) == 1
    calls = [join(scheduler, "call") for _ in range(2)]
    assert served(scheduler) == calls


def test_the_pace_of_chunks_follows_the_steps_and_is_forgotten_when_idle():
    pace = AudioPace(cost=0.055, threads=2)
    assert (pace.allows(32, 0), pace.allows(33, 0)) == (True, False)
    pace.note_audio(2.0, busy_s=0.2)
    for _ in range(500):
        pace.observe(2, 0.1, now=0)
    assert (pace.allows(17, 0), pace.allows(19, 0), pace.allows(31, 60)) == (True, False, True)


async def test_a_wait_that_is_too_long_is_refused_and_logged(monkeypatch, caplog):
    monkeypatch.setattr(waiting_line, "REQUEST_TIMEOUT_S", 0.01)
    async with Engine(ToneBackend(slots=1)).running() as engine, engine.speak(SpeechRequest()):
        with pytest.raises(Overloaded, match="no room in time"):
            await speak_whole(engine, SpeechRequest(delivery="stream"), FOUR)
        assert (await engine.status()).waiting_requests == 1  # the one that has the slot
    assert "waited too long" in caplog.text


async def test_responses_that_nobody_reads_give_way_to_calls_and_lose_nothing():
    def audio(chunks):
        return np.concatenate([chunk.pcm for chunk in chunks])

    async def rest_of(utterance):
        chunks = []
        async for chunk in utterance:
            assert isinstance(chunk, Chunk)
            chunks.append(chunk)
            utterance.report_played(len(audio(chunks)))
        return chunks

    backend, request = ToneBackend(slots=2), SpeechRequest(delivery="stream")
    async with Engine(backend).running() as engine, AsyncExitStack() as stack:
        whole = audio(await speak_whole(engine, request, FOUR))
        responses = [await stack.enter_async_context(engine.speak(request)) for _ in range(2)]
        for response in responses:
            response.add_text(FOUR)
            response.end_text()
        await until(lambda: len(backend.held) == 2 and min(backend.held.values()) >= 20)
        calls = [speak_whole(engine, SpeechRequest(), FOUR) for _ in range(3)]
        assert [chunks[-1].span[1] for chunks in await asyncio.gather(*calls)] == [len(FOUR)] * 3
        for chunks in await asyncio.gather(*map(rest_of, responses)):
            assert np.array_equal(audio(chunks), whole)
