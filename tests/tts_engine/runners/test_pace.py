"""The judgement of whether another engine is keeping up."""

import pytest

from tts_engine.runners.pace import TokenPace


def run(pace, rates, start=0.0, seconds=0.8):
    """Note each request ten times a second, as it gets tokens at its rate."""
    for tick in range(round(seconds * 10) + 1):
        for request, rate in enumerate(rates):
            pace.note(request, 1 + round(rate * tick / 10), start + tick / 10)
    return pace


@pytest.mark.parametrize(
    ("rates", "keeping_up"),
    [
        ([], True),
        ([96], True),
        ([84], False),
        ([0], False),
        ([200, 200, 40], True),
        ([200, 40, 40], False),
    ],
)
def test_most_requests_must_run_a_tenth_faster_than_real_time(rates, keeping_up):
    assert run(TokenPace(), rates).keeping_up is keeping_up


def test_a_request_is_not_judged_by_its_first_few_tokens():
    assert run(TokenPace(), [10], seconds=0.3).keeping_up


def test_a_long_wait_counts_until_the_first_token_and_not_after():
    pace = TokenPace()
    pace.note(0, 0, now=0.0)
    pace.note(0, 0, now=0.5)
    assert pace.keeping_up
    pace.note(0, 0, now=1.5)
    assert not pace.keeping_up
    assert run(pace, [100], start=2.0).keeping_up


def test_a_request_that_speeds_up_is_believed():
    pace = run(TokenPace(), [10], seconds=0.5)
    assert not pace.keeping_up
    pace.note(0, 100, now=1.0)
    assert pace.keeping_up


def test_nothing_is_held_against_an_engine_once_its_requests_have_gone():
    pace = run(TokenPace(), [10])
    pace.note("queued", 0, now=0.0)
    pace.note("queued", 0, now=2.0)
    pace.forget("queued")
    assert not pace.keeping_up
    pace.forget(0)
    assert pace.keeping_up
