"""Frames from ids that nothing has constrained."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.token_streams import FRAMES, LAYOUT, ids_of
from tts_engine.runners.resync import Resync

A, B, C = FRAMES[2:5]
codes = st.sampled_from([0, 4095]) | st.integers(0, 4095)
speech = st.lists(st.lists(codes, min_size=7, max_size=7), min_size=1, max_size=6)
any_id = st.integers(LAYOUT.first_id - 20, LAYOUT.ids_at(6).stop + 20) | st.builds(
    lambda frame_pos, code: LAYOUT.ids_at(frame_pos)[code], st.integers(0, 6), codes
)


def frames_of(ids):
    resync = Resync(LAYOUT)
    return resync.feed(ids) + resync.finish()


def test_a_sound_frame_is_given_with_its_last_id():
    resync = Resync(LAYOUT)
    given = [resync.feed([token]) for token in ids_of(FRAMES)]
    assert given[6::7] == [[frame] for frame in FRAMES]
    assert resync.finish() == []


@pytest.mark.parametrize("stray", [0, 128261, LAYOUT.first_id - 1, LAYOUT.ids_at(6).stop])
def test_ids_outside_the_audio_range_cost_nothing(stray):
    assert frames_of(token for good in ids_of([A, B]) for token in (stray, good)) == [A, B]


@pytest.mark.parametrize("frame_pos", range(7))
def test_a_skipped_frame_pos_takes_its_code_from_the_frame_before(frame_pos):
    ids = ids_of([A, B, C])
    del ids[7 + frame_pos]
    assert frames_of(ids) == [A, [*B[:frame_pos], A[frame_pos], *B[frame_pos + 1 :]], C]


@pytest.mark.parametrize("frame_pos", range(7))
def test_a_repeated_frame_pos_keeps_its_first_code(frame_pos):
    ids = ids_of([A, B, C])
    ids.insert(7 + frame_pos + 1, LAYOUT.ids_at(frame_pos)[999])
    assert frames_of(ids) == [A, B, C]


def test_a_frame_that_starts_again_is_given_once():
    assert frames_of([*ids_of([A]), *ids_of([C])[:3], *ids_of([B])]) == [A, B]


@pytest.mark.parametrize(("kept", "last"), [(1, []), (3, []), (4, [B[:4] + A[4:]])])
def test_a_last_frame_is_saved_if_most_of_it_came(kept, last):
    assert frames_of(ids_of([A, B])[: 7 + kept]) == [A, *last]


def test_a_broken_first_frame_has_nothing_to_be_mended_from():
    assert frames_of(ids_of([A, B])[1:]) == [B]


@given(speech, st.data(), st.sampled_from(["wrong", "extra", "missing"]), any_id)
def test_one_bad_id_spoils_one_frame_at_most(frames, data, fault, bad):
    frames = [A, *frames]
    ids = ids_of(frames)
    at = data.draw(st.integers(7, len(ids) - 1))
    ids[at : at + (fault != "extra")] = [] if fault == "missing" else [bad]
    heard = frames_of(ids)
    assert len(heard) == len(frames)
    assert sum(got != sent for got, sent in zip(heard, frames, strict=True)) <= 1


@given(st.lists(any_id, max_size=40), speech, st.integers(1, 9))
def test_after_any_noise_it_finds_the_frames_again(noise, frames, chunk):
    ids = noise + ids_of([A, *frames])
    resync = Resync(LAYOUT)
    heard = [f for at in range(0, len(ids), chunk) for f in resync.feed(ids[at : at + chunk])]
    assert heard == frames_of(ids)
    assert heard[-len(frames) :] == frames
    assert all(len(frame) == 7 and 0 <= min(frame) <= max(frame) <= 4095 for frame in heard)
