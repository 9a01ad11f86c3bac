"""Files and streamed responses take what calls leave."""

import asyncio
import random

import numpy as np
import pytest

from sayline_core.errors import EngineError, Overloaded
from tests.support.doubles import PAUSE_SAMPLES, ToneBackend, until
from tests.support.speaking import speak_whole
from tts_engine.engine.admission import StepPace
from tts_engine.engine.backend import Progress
from tts_engine.engine.engine import Engine
from tts_engine.engine.scheduler import BACKGROUND_TIMEOUT_S, PARALLEL_PIECES, Scheduler
from tts_engine.engine.stream import Stream
from tts_engine.interface import SpeechRequest
from tts_engine.text import Splitter

FOUR = "Red one. Blue two. Green three. Pink four."
FOUR_SAMPLES = len(FOUR) * 1200 + 3 * PAUSE_SAMPLES


def admit(scheduler, delivery, text=FOUR, buffered_ms=0):
    stream = Stream(SpeechRequest("v", delivery=delivery), 1000, Splitter(100))
    stream.made_samples = buffered_ms
    stream.add_text(text, now=0)
    stream.end_text()
    scheduler.admit(stream, now=0)
    return stream


def colours(plan):
    return [job.piece.text.split()[0] for job in plan.batch]


def progress(job, ms, done=False):
    return Progress(job, np.full(ms, 3000, np.int16), len(job.piece.text) * done, done)


def test_a_files_pieces_are_made_side_by_side_and_given_in_order():
    scheduler = Scheduler(slots=3, batch_size=3)
    file = admit(scheduler, "file")
    red, blue, green = scheduler.plan(0).batch
    assert (red.first_chunk_frames, blue.first_chunk_frames) == (0, 0)
    early = file.advance(progress(blue, 20, done=True), 0) + file.advance(progress(red, 50), 0)
    assert [len(chunk.pcm) for chunk in early] == [0, 0]
    assert colours(scheduler.plan(0)) == ["Red", "Green", "Pink"]
    chunks = file.advance(progress(red, 10, done=True), 0)
    assert [(len(c.pcm), c.span[1]) for c in chunks] == [
        (50, 0),
        (10, 8),
        (270, 8),
        (20, 18),
        (270, 18),
    ]
    assert file.jobs[0] is green


def test_the_pieces_ahead_are_bounded_while_nobody_takes_the_audio():
    scheduler = Scheduler(slots=100, batch_size=100)
    file, made = admit(scheduler, "file", "Red one. " * 1000), 0
    while batch := scheduler.plan(0).batch:
        for job in batch:
            file.advance(progress(job, 2000, done=True), 0)
        made += len(batch)
    assert PARALLEL_PIECES < made <= 2 * PARALLEL_PIECES


def test_a_call_takes_a_slot_from_a_file_whose_piece_starts_over_later():
    scheduler = Scheduler(slots=2, batch_size=2)
    file = admit(scheduler, "file")
    red, blue = scheduler.plan(0).batch
    file.advance(progress(blue, 7), 0)
    call = admit(scheduler, "call", "Hello.")
    plan = scheduler.plan(0)
    assert (plan.released, colours(plan)) == ([blue], ["Hello."])
    scheduler.remove(call)
    _, again = scheduler.plan(0).batch
    file.advance(progress(again, 20, done=True), 0)
    chunks = file.advance(progress(red, 10, done=True), 0)
    assert [len(chunk.pcm) for chunk in chunks if chunk.pcm.any()] == [10, 20]


def test_files_fill_the_server_for_all_but_calls():
    scheduler = Scheduler(slots=2, batch_size=2)
    admit(scheduler, "file"), admit(scheduler, "file")
    for delivery in ("file", "stream"):
        with pytest.raises(Overloaded):
            admit(scheduler, delivery)
    admit(scheduler, "call"), admit(scheduler, "call")
    with pytest.raises(Overloaded):
        admit(scheduler, "call")


def test_a_file_keeps_out_of_a_starting_calls_steps_but_is_not_forgotten():
    scheduler = Scheduler(slots=8, batch_size=8)
    admit(scheduler, "file")
    assert len(scheduler.plan(0).batch) == 4
    call = admit(scheduler, "call", "Hello.")
    assert colours(scheduler.plan(0.1)) == ["Hello."]
    assert colours(scheduler.plan(BACKGROUND_TIMEOUT_S)) == ["Hello.", "Red"]
    call.made_samples = 600
    assert colours(scheduler.plan(0.3)) == ["Hello.", "Red", "Blue", "Green", "Pink"]


def test_with_one_job_a_step_a_file_waits_until_every_call_has_its_lead():
    scheduler = Scheduler(slots=4, batch_size=1)
    admit(scheduler, "file")
    call = admit(scheduler, "call", "Hello.", buffered_ms=999)
    assert colours(scheduler.plan(10)) == ["Hello."]
    call.made_samples = 1000
    assert colours(scheduler.plan(10)) == ["Red"]


def test_files_never_make_a_step_slower_than_real_time():
    scheduler = Scheduler(8, 8, StepPace(0.01, 0.03, audio_s=0.1, batch_size=8))
    admit(scheduler, "file")
    assert colours(scheduler.plan(0)) == ["Red", "Blue"]


def test_a_streamed_response_is_urgent_only_until_it_is_ahead_of_real_time():
    scheduler = Scheduler(slots=4, batch_size=1)
    response = admit(scheduler, "stream")
    admit(scheduler, "call", "Hello.", buffered_ms=500)
    (red,) = scheduler.plan(0).batch
    response.advance(progress(red, 3000), now=0)
    response.note_played(3000, now=0)
    assert colours(scheduler.plan(1)) == ["Hello."]
    assert colours(scheduler.plan(2.8)) == ["Red"]


def test_a_streamed_responses_later_pieces_wait_until_it_is_ahead():
    scheduler = Scheduler(slots=4, batch_size=4, shares_time=False)
    response = admit(scheduler, "stream")
    (red,) = scheduler.plan(0).batch
    response.advance(progress(red, 1000), now=0)
    response.note_played(1000, now=0)
    assert colours(scheduler.plan(0)) == ["Red", "Blue", "Green", "Pink"]


def test_text_is_not_read_ahead_while_no_slot_could_be_had_for_it():
    scheduler = Scheduler(slots=2, batch_size=100)
    file = admit(scheduler, "file", "Red one. " * 100)
    assert list(scheduler.plan(0).batch) == file.jobs


def test_a_file_does_not_fill_the_queue_of_another_server():
    scheduler = Scheduler(slots=4, batch_size=4, may_queue=True)
    file = admit(scheduler, "file")
    red, blue = scheduler.plan(0).batch
    assert colours(scheduler.plan(1)) == ["Red", "Blue"]
    file.advance(progress(blue, 10), 1)
    assert colours(scheduler.plan(1)) == ["Red", "Blue", "Green"]
    file.advance(progress(red, 10), 1)
    assert colours(scheduler.plan(1)) == ["Red", "Blue", "Green", "Pink"]


@pytest.mark.parametrize("delivery", ["call", "stream"])
def test_a_clause_is_spoken_when_its_listener_runs_low_though_no_more_text_comes(delivery):
    scheduler, clause = Scheduler(slots=2, batch_size=2), " Now let me look that order up for you,"
    stream = Stream(SpeechRequest("v", delivery=delivery), 1000, Splitter(100))
    stream.add_text("Red one." + clause, now=0)
    scheduler.admit(stream, now=0)
    (red,) = scheduler.plan(0).batch
    stream.advance(progress(red, 900, done=True), now=0)
    stream.note_played(500, now=0.5)
    assert not scheduler.plan(0.5).batch
    assert scheduler.next_deadline(0.5) == (pytest.approx(0.7) if delivery == "stream" else None)
    stream.note_played(750, now=0.75)
    assert [job.piece.text.strip() for job in scheduler.plan(0.75).batch] == [clause.strip()]


def test_a_sample_rate_is_learnt_from_the_audio_and_may_not_change():
    scheduler = Scheduler(slots=1, batch_size=1)
    call = admit(scheduler, "call")
    (red,) = scheduler.plan(0).batch
    (first,) = call.advance(progress(red, 2000)._replace(sample_rate=32000), 0)
    (second,) = call.advance(progress(red, 10)._replace(sample_rate=16000), 0)
    assert (first.sample_rate, type(second)) == (32000, EngineError)


async def test_a_call_takes_the_cache_that_a_file_holds():
    backend = ToneBackend(slots=4, room=1)
    backend.gate.clear()
    async with Engine(backend).running() as engine:
        file = asyncio.create_task(speak_whole(engine, SpeechRequest(delivery="file"), FOUR))
        await until(lambda: backend.steps)
        call = asyncio.create_task(speak_whole(engine, SpeechRequest(), "Hello."))
        await until(lambda: engine._scheduler.active == 2)
        backend.gate.set()
        await call
        assert sum(len(chunk.pcm) for chunk in await file) == FOUR_SAMPLES
    assert [job.piece.text for job in backend.started[:3]] == ["Red one.", "Hello.", "Red one."]


class StrictBackend(ToneBackend):
    def start(self, job):
        assert job not in self.held
        self.overbooked = getattr(self, "overbooked", False) or len(self.held) >= self.slots
        return super().start(job)


@pytest.mark.parametrize(("room", "batch_size"), [(4, 4), (2, 4), (1, 4), (4, 1), (1, 1)])
async def test_in_any_mix_each_gets_all_its_audio_and_no_slot_is_given_twice(room, batch_size):
    backend, chance = StrictBackend(slots=4, room=room), random.Random(room + batch_size)
    backend.batch_size, finished = batch_size, []

    async def client(engine):
        for _ in range(15):
            request = SpeechRequest(delivery=chance.choice(["call", "stream", "file"]))
            speaking = asyncio.create_task(speak_whole(engine, request, FOUR))
            timeout_s = chance.choice([0.002, 0.01, 60, 60])
            await asyncio.wait([speaking], timeout=timeout_s)
            assert speaking.done() or timeout_s < 1
            speaking.cancel()
            (chunks,) = await asyncio.gather(speaking, return_exceptions=True)
            if isinstance(chunks, list):
                finished.append(sum(len(chunk.pcm) for chunk in chunks))
            else:
                assert isinstance(chunks, asyncio.CancelledError)
                await asyncio.sleep(0.002)

    async with Engine(backend).running() as engine:
        await asyncio.gather(*(client(engine) for _ in range(6)))
        await until(lambda: not backend.held and not engine._scheduler.active)
    assert set(finished) == {FOUR_SAMPLES}
    assert not backend.overbooked
