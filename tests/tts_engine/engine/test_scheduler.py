import numpy as np
import pytest

from sayline_core.errors import Overloaded
from tts_engine.engine.backend import Progress
from tts_engine.engine.scheduler import CRAMPED_S, MEMORY_TIMEOUT_S, Scheduler
from tts_engine.engine.stream import TEXT_STALL_S, Stream
from tts_engine.interface import SpeechRequest
from tts_engine.text import Splitter


def admit(scheduler, buffered_ms=0, text="One. Two.", ended=True):
    stream = Stream(SpeechRequest("voice"), 1000, Splitter(100), made_samples=buffered_ms)
    stream.add_text(text, now=0)
    if ended:
        stream.end_text()
    scheduler.admit(stream, now=0)
    return stream


def batch(scheduler, now=0):
    return list(scheduler.plan(now).batch.values())


def test_least_audio_buffered_goes_first():
    scheduler = Scheduler(slots=4, batch_size=2)
    _, thin, new = admit(scheduler, 300), admit(scheduler, 100), admit(scheduler, 0)
    assert batch(scheduler) == [new, thin]


def test_the_well_fed_wait_while_an_utterance_starts():
    scheduler = Scheduler(slots=4, batch_size=4)
    fed = admit(scheduler, 800)
    fed.note_played(1, now=0)
    assert batch(scheduler) == [fed]
    new = admit(scheduler)
    assert batch(scheduler) == [new]
    fed.note_played(600, now=0)
    assert batch(scheduler) == [new, fed]


def test_a_listener_who_is_not_playing_gets_its_whole_lead_whoever_is_starting():
    scheduler = Scheduler(slots=4, batch_size=4)
    new, buffering, stalled = (admit(scheduler, buffered_ms) for buffered_ms in (0, 600, 700))
    stalled.note_played(1, now=0)
    assert batch(scheduler) == [new, buffering]
    stalled.note_played(1, now=1)
    assert batch(scheduler, now=1) == [new, buffering, stalled]


def test_nobody_makes_way_where_that_would_speed_nobody_up():
    scheduler = Scheduler(slots=4, batch_size=4, shares_time=False)
    fed, new = admit(scheduler, 800), admit(scheduler)
    fed.note_played(1, now=0)
    assert batch(scheduler) == [new, fed]


def test_the_lead_is_bounded():
    scheduler = Scheduler(slots=1, batch_size=1)
    stream = admit(scheduler, 1000)
    assert batch(scheduler) == []
    stream.played_samples = 1
    assert batch(scheduler) == [stream]


def test_the_next_piece_starts_before_the_last_has_played():
    scheduler = Scheduler(slots=1, batch_size=1)
    stream = admit(scheduler)
    (first,) = scheduler.plan(0).batch
    (chunk,) = stream.advance(Progress(first, np.zeros(500, np.int16), 4, done=True), now=0)
    (second,) = scheduler.plan(0).batch
    assert (chunk.span, chunk.drained, second.piece.text) == ((0, 4), False, " Two.")
    (chunk,) = stream.advance(Progress(second, np.zeros(100, np.int16), 5, done=True), now=0)
    assert (chunk.span, chunk.drained, scheduler.plan(0).finished) == ((4, 9), True, [stream])


def test_a_cancelled_slot_is_free_at_once_and_released_by_the_next_step():
    scheduler = Scheduler(slots=1, batch_size=1)
    stream = admit(scheduler)
    (job,) = scheduler.plan(0).batch
    with pytest.raises(Overloaded):
        admit(scheduler)
    scheduler.remove(stream)
    successor = admit(scheduler)
    plan = scheduler.plan(0)
    assert (plan.released, list(plan.batch.values()), scheduler.active) == ([job], [successor], 1)


def test_a_final_stop_waits_for_the_text_to_stall():
    scheduler = Scheduler(slots=1, batch_size=1)
    stream = admit(scheduler, text="It costs 3.", ended=False)
    assert batch(scheduler, now=0.1) == []
    assert scheduler.next_deadline(0.1) == TEXT_STALL_S
    assert batch(scheduler, now=TEXT_STALL_S) == [stream]
    assert scheduler.next_deadline(TEXT_STALL_S) is None


@pytest.mark.parametrize(("every_s", "first"), [(0.001, "Sure, I can."), (0.03, "Sure,")])
def test_only_text_that_comes_slowly_is_spoken_from_its_first_clause(every_s, first):
    scheduler = Scheduler(slots=1, batch_size=1)
    stream = admit(scheduler, text="", ended=False)
    for index, token in enumerate(["Sure", ",", " I", " can", ".", " So"]):
        stream.add_text(token, now := 5 + index * every_s)
        jobs = scheduler.plan(now).batch
    assert [job.piece.text for job in jobs] == [first]


def test_after_running_out_of_memory_batches_are_halved_and_new_work_refused_for_a_while():
    scheduler = Scheduler(slots=8, batch_size=8)
    streams = [admit(scheduler) for _ in range(6)]
    assert not scheduler.ran_out_of_memory(len(batch(scheduler)), now=0)
    assert batch(scheduler) == streams[:3]
    with pytest.raises(Overloaded, match="memory"):
        admit(scheduler)
    assert scheduler.next_deadline(0) == CRAMPED_S
    assert batch(scheduler, now=CRAMPED_S) == streams
    admit(scheduler)


def test_a_stream_is_given_up_only_when_no_step_has_worked_for_long():
    scheduler = Scheduler(slots=1, batch_size=1)
    assert not scheduler.ran_out_of_memory(1, now=0)
    scheduler.stepped(1, 0.01, now=1)
    assert not scheduler.ran_out_of_memory(1, now=MEMORY_TIMEOUT_S)
    assert scheduler.ran_out_of_memory(1, now=2 * MEMORY_TIMEOUT_S)
