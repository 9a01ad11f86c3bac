"""The real scheduler and admission, on a simulated clock and a device of known cost."""

import random
from dataclasses import dataclass, field

import numpy as np
import pytest

from sayline.bench.load import Listener
from sayline_core.errors import Overloaded
from tests.support.audio import noise
from tts_engine.engine.admission import StepPace
from tts_engine.engine.backend import Progress
from tts_engine.engine.scheduler import Scheduler
from tts_engine.engine.stream import PLAYING_S, Stream
from tts_engine.interface import SpeechRequest
from tts_engine.text import Splitter

FRAME_S, FIXED_S, STREAM_S = 2048 / 24000, 0.015, 0.0004
# Where a step for every stream takes as long as its audio lasts.
CAPACITY = int((FRAME_S - FIXED_S) / STREAM_S)
FAINT, LOUD = noise(FRAME_S, -50), noise(FRAME_S, -24)


def pace():
    return StepPace(FIXED_S, STREAM_S, FRAME_S, batch_size=512)


@dataclass
class Outcome:
    heard: list[Listener] = field(default_factory=list)
    refused: int = 0
    max_at_once: int = 0
    # The underruns that only made a pause between sentences longer.
    long_pauses: int = 0

    @property
    def underruns(self):
        return sum(listener.underruns for listener in self.heard)


def simulate(arrivals, headroom, slowdown=1.0, lead_in_frames=(0, 3, 6, 8), pieces=1):
    """Utterances of 2 to 10 s, whose audio begins with a piece's third frame."""
    scheduler, chance, outcome = Scheduler(1024, 1024, headroom), random.Random(0), Outcome()
    now, arrivals, playing, audio = 0.0, sorted(arrivals, reverse=True), {}, {}
    pausing, gathered = set(), {}
    while arrivals or playing:
        while arrivals and arrivals[-1] <= now:
            stream = Stream(SpeechRequest("v"), 24000, Splitter(9))
            listener = Listener(arrivals.pop())
            stream.add_text("Hi you. " * pieces, now)
            stream.end_text()
            try:
                scheduler.admit(stream, now)
            except Overloaded:
                outcome.refused += 1
                continue
            playing[stream] = listener
            outcome.heard.append(listener)
        outcome.max_at_once = max(outcome.max_at_once, len(playing))
        for stream, listener in playing.items():
            if now > stream.playing_until - PLAYING_S + 0.4:  # reports are that far apart
                stream.note_played(listener.played(now), now)
        plan = scheduler.plan(now)
        took_s = slowdown * (FIXED_S + STREAM_S * len(plan.batch)) if plan.batch else 0.002
        now += took_s
        if plan.batch:
            scheduler.stepped(len(plan.batch), took_s, now)
        for job, stream in plan.batch.items():
            if job not in audio:
                faint = [FAINT] * chance.choice(lead_in_frames)
                frames = [*faint, *[LOUD] * (chance.randrange(23, 117) // pieces)]
                audio[job] = [LOUD[:0], LOUD[:0], frames[0][:1387], *frames]
            gathered.setdefault(job, []).append(audio[job].pop(0))
            if job in plan.relaxed and audio[job] and len(gathered[job]) < 6:
                continue
            pcm = np.concatenate(gathered.pop(job))
            for chunk in stream.advance(Progress(job, pcm, 0, done=not audio[job]), now):
                listener, before = playing[stream], playing[stream].underruns
                listener.receive(chunk, now)
                outcome.long_pauses += listener.underruns > before and stream in pausing
                (pausing.discard if chunk.pcm.any() else pausing.add)(stream)
        for stream in plan.finished:
            scheduler.remove(stream)
            del playing[stream]
    return outcome


def steadily(streams, seconds=15):
    return np.arange(0, seconds, 6 / streams).tolist()


def test_a_load_within_reach_is_all_admitted_and_new_utterances_get_small_steps():
    outcome = simulate(steadily(CAPACITY // 2), pace(), lead_in_frames=[0])
    assert (outcome.refused, outcome.underruns) == (0, 0)
    full_step_s = FIXED_S + STREAM_S * CAPACITY / 2
    assert np.median([each.first_sound_s for each in outcome.heard]) < 2.2 * full_step_s


@pytest.mark.parametrize("slowdown", [0.7, 1.0, 1.6], ids=["faster", "as timed", "slower"])
def test_overload_is_refused_and_the_admitted_never_run_dry(slowdown):
    outcome = simulate(steadily(2 * CAPACITY), pace(), slowdown)
    true_capacity = (FRAME_S / slowdown - FIXED_S) / STREAM_S
    assert outcome.refused
    assert outcome.underruns == 0
    assert 0.65 * true_capacity < outcome.max_at_once < true_capacity


def test_nobody_runs_dry_in_the_lead_in_of_a_later_sentence():
    outcome = simulate(steadily(CAPACITY // 2), pace(), lead_in_frames=[6], pieces=3)
    assert (outcome.refused, outcome.underruns) == (0, 0)


def test_at_the_limit_short_sentences_get_longer_pauses_and_no_word_breaks_up():
    outcome = simulate(steadily(2 * CAPACITY), pace(), lead_in_frames=[6], pieces=3)
    assert outcome.underruns == outcome.long_pauses > 0


def test_a_lead_in_is_hurried_through_in_steps_that_are_smaller_than_the_load():
    outcome = simulate(steadily(CAPACITY // 4), pace(), lead_in_frames=[6])
    full_step_s = FIXED_S + STREAM_S * CAPACITY / 4
    assert np.median([each.first_sound_s for each in outcome.heard]) < 0.8 * 10 * full_step_s


@pytest.mark.parametrize("step_s", [0.06, 0.068, 0.08])
def test_a_slow_cards_first_chunk_lasts_until_its_second(step_s):
    outcome = simulate(np.arange(0, 300, 12).tolist(), None, slowdown=step_s / (FIXED_S + STREAM_S))
    assert outcome.underruns == 0


def test_a_burst_on_an_idle_engine_is_refused_too():
    outcome = simulate([0.0] * 1000, pace())
    assert (outcome.underruns, len(outcome.heard)) == (0, 133)


def test_without_admission_the_same_overload_breaks_up():
    assert simulate(steadily(2 * CAPACITY, seconds=6), None).underruns > 1000


def test_one_stalled_step_costs_few_slots_and_they_come_back():
    headroom = pace()
    headroom.observe(10, 5.0, now=0)
    assert headroom.allows(120, now=0)
    assert not headroom.allows(133, now=0)
    for _ in range(300):
        headroom.observe(10, FIXED_S + 10 * STREAM_S, now=0)
    assert headroom.allows(133, now=0)


def test_an_idle_engine_forgets_a_slow_spell():
    headroom = pace()
    for _ in range(200):
        headroom.observe(10, 4 * FIXED_S, now=0)
    assert not headroom.allows(20, now=0.1)
    assert headroom.allows(130, now=30)


def test_a_cloned_voice_counts_for_what_its_long_prompt_costs():
    scheduler, admitted = Scheduler(1024, 1024, pace()), 0
    with pytest.raises(Overloaded):
        while True:
            scheduler.admit(Stream(SpeechRequest("v"), 24000, Splitter(9), cost=4.85), now=0)
            admitted += 1
    assert admitted == int(133 / 4.85)
