import pytest

from chat_engine.local.schedule import (
    CHARS_PER_S,
    FIRST_CHUNK_S,
    REST_RATIO,
    URGENT_S,
    Job,
    Schedule,
)

SENTENCE = "The capital of France is Paris, as it happens."


def add(schedule, now, text="", *, is_prefill=False):
    schedule.jobs.append(job := Job(now, is_prefill))
    schedule.note_text(job, text, now)
    return job


def test_a_first_clause_goes_first_then_whoever_runs_out_soonest_and_a_prefill_last():
    schedule = Schedule()
    prefills = [add(schedule, 0, is_prefill=True) for _ in range(2)]
    long, short = add(schedule, 0, f"{SENTENCE} It"), add(schedule, 0.1, "Yes, it is. It")
    new = [add(schedule, 0.2, "The capital of"), add(schedule, 0.3)]
    for job in (*new, short, long, *prefills):
        assert schedule.first() is job
        schedule.jobs.remove(job)
    assert schedule.first() is None


def test_new_replies_cannot_starve_a_listener_who_has_already_run_out():
    schedule = Schedule()
    old = add(schedule, 0, "Yes. It")
    add(schedule, 5)
    assert schedule.first() is old


@pytest.mark.parametrize(
    ("text", "speakable"),
    [
        ("It costs 3.50 or 1,000", ""),
        ("Well,", "Well,"),
        ("It costs 3. It", "It costs 3."),
        ("Well, if you ask me, it", "Well, if you ask me,"),
        ("Yes. Well, it", "Yes. Well,"),
        ("好的。我", "好的。"),
    ],
)
def test_only_whole_clauses_count_as_speech(text, speakable):
    job = add(Schedule(), 7, text)
    assert job.deadline == 7 + len(speakable) / CHARS_PER_S


def test_work_that_can_wait_leaves_the_cores_to_the_first_chunk_of_speech():
    schedule = Schedule()
    ahead, short = add(schedule, 7, f"{SENTENCE} It"), add(schedule, 7, "Yes. It")
    assert schedule.starts_at(ahead) == 7 + FIRST_CHUNK_S
    assert schedule.starts_at(short) < 7
    schedule.note_text(ahead, " is. And", 7.5)
    assert schedule.starts_at(ahead) < 7.5


def test_it_rests_when_the_cores_are_in_demand_but_only_until_it_is_urgent():
    schedule = Schedule()
    ahead, prefill = add(schedule, 0, f"{SENTENCE} It"), add(schedule, 0, is_prefill=True)
    schedule.note_contention(0.1, 1)
    assert schedule.starts_at(ahead) == schedule.starts_at(prefill) == 1 + 0.1 * REST_RATIO
    assert schedule.starts_at(add(schedule, 1)) <= 1
    schedule.note_contention(0.1, ahead.deadline - URGENT_S)
    assert schedule.starts_at(ahead) == ahead.deadline - URGENT_S
