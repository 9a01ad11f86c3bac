"""The real scheduler and admission, on a simulated clock and a device of known cost."""

import random
from dataclasses import dataclass, field

import numpy as np
import pytest

from sayline.bench.load import Listener
from tts_engine.backend import Progress
from tts_engine.headroom import StepPace
from tts_engine.interface import Chunk, Overloaded, SpeechRequest
from tts_engine.scheduler import Scheduler
from tts_engine.stream import Stream
from tts_engine.text import Splitter

FRAME_S, FIXED_S, STREAM_S = 2048 / 24000, 0.015, 0.0004
# Where a step for every stream takes as long as its audio lasts.
CAPACITY = int((FRAME_S - FIXED_S) / STREAM_S)


def pace():
    return StepPace(FIXED_S, STREAM_S, FRAME_S, batch_size=512)


@dataclass
class Outcome:
    heard: list[Listener] = field(default_factory=list)
    refused: int = 0
    most_at_once: int = 0

    @property
    def underruns(self):
        return sum(listener.underruns for listener in self.heard)


def simulate(arrivals, headroom, slowdown=1.0):
    """Utterances of 2 to 10 s, whose audio begins with their third frame."""
    scheduler, chance, outcome = Scheduler(1024, 512, headroom), random.Random(0), Outcome()
    now, arrivals, playing = 0.0, sorted(arrivals, reverse=True), {}
    while arrivals or playing:
        while arrivals and arrivals[-1] <= now:
            stream, listener = (
                Stream(SpeechRequest("v"), 24000, Splitter(9)),
                Listener(arrivals.pop()),
            )
            stream.add_text("Hi.", now)
            stream.end_text()
            try:
                scheduler.admit(stream, now)
            except Overloaded:
                outcome.refused += 1
                continue
            playing[stream] = listener, [2048] * chance.randrange(23, 117) + [1387, 0, 0]
            outcome.heard.append(listener)
        outcome.most_at_once = max(outcome.most_at_once, len(playing))
        for stream, (listener, _) in playing.items():
            stream.note_played(listener.played(now - 0.08), now)  # reports are that stale
        batch = scheduler.plan(now).batch
        took_s = slowdown * (FIXED_S + STREAM_S * len(batch)) if batch else 0.002
        now += took_s
        if batch:
            scheduler.stepped(len(batch), took_s, now)
        for job, stream in batch.items():
            listener, chunks = playing[stream]
            pcm = np.empty(chunks.pop(), np.int16)
            stream.advance(Progress(job, pcm, 0, done=not chunks), now)
            listener.receive(Chunk(pcm, 24000, (0, 0)), now)
            if not chunks:
                scheduler.remove(stream)
                del playing[stream]
    return outcome


def steadily(streams, seconds=15):
    return np.arange(0, seconds, 6 / streams).tolist()


def test_a_load_within_reach_is_all_admitted_and_new_utterances_get_small_steps():
    outcome = simulate(steadily(CAPACITY // 2), pace())
    assert (outcome.refused, outcome.underruns) == (0, 0)
    full_step_s = FIXED_S + STREAM_S * CAPACITY / 2
    assert np.median([each.first_audio_s for each in outcome.heard]) < 2.2 * full_step_s


@pytest.mark.parametrize("slowdown", [0.7, 1.0, 1.6], ids=["faster", "as timed", "slower"])
def test_overload_is_refused_and_the_admitted_never_run_dry(slowdown):
    outcome = simulate(steadily(2 * CAPACITY), pace(), slowdown)
    true_capacity = (FRAME_S / slowdown - FIXED_S) / STREAM_S
    assert outcome.refused
    assert outcome.underruns == 0
    assert 0.65 * true_capacity < outcome.most_at_once < true_capacity


def test_so_is_a_burst_on_an_idle_engine():
    outcome = simulate([0.0] * 1000, pace())
    assert (outcome.underruns, len(outcome.heard)) == (0, 133)


def test_without_admission_the_same_overload_breaks_up():
    assert simulate(steadily(2 * CAPACITY, seconds=6), None).underruns > 1000


def test_one_stalled_step_costs_few_seats_and_they_come_back():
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
