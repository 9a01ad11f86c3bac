"""The faint noise that a model starts each piece with is neither played nor counted as speech."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.audio import noise, sounds, tone
from tests.support.doubles import CHAR_S, ToneBackend
from tests.support.lead_in import FRAMES, QUIET_IDS, lead_in_s, with_lead_in
from tests.support.llm import make_orpheus
from tests.support.servers import tone_server
from tests.support.speaking import speak_whole
from tests.support.speech import pcm_of
from tts_engine.engine.backend import Progress
from tts_engine.engine.engine import Engine
from tts_engine.engine.lead_in import LeadInTrimmer, find_onset
from tts_engine.engine.scheduler import Scheduler
from tts_engine.engine.stream import Stream
from tts_engine.interface import MIN_FIRST_SOUND_S, Sampling, SpeechRequest
from tts_engine.text import Splitter

MARGIN, FRAME = 720, 2048
VOWEL = tone(0.3, level=0.2)


def hum(seconds, dbfs):
    return tone(seconds, hz=100, level=2**0.5 * 10 ** (dbfs / 20))


def trimmed(pcm, size=FRAME):
    trimmer, starts = LeadInTrimmer(), range(0, len(pcm), size)
    parts = [
        trimmer.feed(pcm[at : at + size], 24000, min_s=0.05, last=at == starts[-1]) for at in starts
    ]
    return np.concatenate(parts)


@pytest.mark.parametrize("seconds", [0.4, 0.7, 1.5])
@pytest.mark.parametrize("dbfs", [-200, -57, -50, -44.4])
def test_a_lead_in_is_cut_to_its_margin_and_the_speech_is_untouched(seconds, dbfs):
    kept = trimmed(np.concatenate([noise(seconds, dbfs), VOWEL]))
    assert len(kept) == pytest.approx(MARGIN + len(VOWEL), abs=240)
    np.testing.assert_array_equal(kept[-len(VOWEL) :], VOWEL)
    assert kept[0] == 0


def test_the_levels_that_a_user_reported_frame_by_frame():
    levels = [2.886, 2.886, 3.117, 2.621, 1.755, 1.378, 5.958, 62.029]
    frames = [noise(FRAME / 24000, 20 * np.log10(level / 1000)) for level in levels]
    assert 6 * FRAME - 240 <= find_onset(np.concatenate(frames), 24000) <= 7 * FRAME


def test_a_click_does_not_end_the_lead_in():
    lead_in = noise(0.6, -50)
    lead_in[4000:4200] = 3000
    assert len(trimmed(np.concatenate([lead_in, VOWEL]))) == MARGIN + len(VOWEL)


@pytest.mark.parametrize(
    ("lead_in", "soft"),
    [
        (noise(0.5, -57), noise(0.14, -48)),
        (hum(0.5, -48), noise(0.12, -50)),
        (noise(0.5, -57), np.concatenate([noise(0.1, -45), noise(0.04, -57)])),
        (noise(0.5, -57), np.concatenate([hum(0.2, -42), noise(0.25, -57)])),
        (noise(0, -57), noise(0.14, -48)),
        (noise(0, -57), hum(0.6, -41)),
    ],
    ids=["f", "hiss under hum", "st", "a quiet word", "f with no lead-in", "quiet with no lead-in"],
)
def test_a_soft_first_sound_is_kept_whole(lead_in, soft):
    speech = np.concatenate([soft, VOWEL])
    kept = trimmed(np.concatenate([lead_in, speech]))
    np.testing.assert_array_equal(kept[-len(speech) :], speech)
    assert len(kept) <= len(speech) + MARGIN


@pytest.mark.parametrize("seconds", [0.005, 1, 4])
def test_speech_that_is_never_loud_is_not_lost(seconds):
    quiet = tone(seconds, level=0.004)
    np.testing.assert_array_equal(trimmed(quiet), quiet)


@settings(deadline=None, max_examples=30)
@given(st.integers(50, 30_000))
def test_the_cut_does_not_depend_on_how_the_audio_arrives(size):
    pcm = np.concatenate([noise(0.5, -55), noise(0.1, -46), VOWEL])
    np.testing.assert_array_equal(trimmed(pcm, size), trimmed(pcm))


class Hesitant(ToneBackend):
    """Takes five steps of faint noise to begin each piece, and gives no timings."""

    def __init__(self):
        super().__init__()
        self.hesitated = {}

    def step(self, jobs):
        progress = []
        for job in jobs:
            self.hesitated[job] = self.hesitated.get(job, 0) + 1
            if self.hesitated[job] <= 5:
                made = Progress(job, noise(0.1, -50), 0, output_tokens=1)
            else:
                (made,) = super().step([job])
            timing = {"expected_s": len(job.piece.text) * CHAR_S}
            progress.append(made._replace(spoken_chars=made.spoken_chars * made.done, **timing))
        return progress


@pytest.mark.parametrize("delivery", ["call", "stream", "file"])
async def test_every_piece_is_trimmed_and_a_chosen_pause_lies_between(delivery):
    backend = Hesitant()
    backend.piece_limit = 24
    text = 'Is it "so?" Well that may be true, but nobody has said so.'
    async with Engine(backend).running() as engine:
        chunks = await speak_whole(engine, SpeechRequest(delivery=delivery), text)
    pcm = np.concatenate([chunk.pcm for chunk in chunks])
    (start, a), (b, c), (d, _) = sounds(pcm, floor=1000)
    assert (start, b - a, d - c) == pytest.approx((0.03, 0.3, 0.15), abs=0.002)
    assert sum(chunk.output_tokens for chunk in chunks) == 3 * 5


async def test_the_first_chunk_tells_of_first_pcm_and_the_text_counts_from_the_first_sound():
    async with Engine(Hesitant()).running() as engine:
        first, *chunks = await speak_whole(engine, SpeechRequest(), "Hello, how are you?")
    assert (len(first.pcm), first.span) == (0, (0, 0))
    assert len(chunks[0].pcm) >= MIN_FIRST_SOUND_S * 24000
    ends_s = np.cumsum([len(chunk.pcm) for chunk in chunks]) / 24000
    assert [chunk.span[1] for chunk in chunks] == pytest.approx((ends_s - 0.03) / CHAR_S, abs=1)


async def test_a_voices_pace_is_learnt_without_its_lead_in():
    async with Engine(Hesitant()).running() as engine:
        await speak_whole(engine, SpeechRequest(), "A sentence of some length is said here. " * 30)
        assert engine._paces["440"].factor == pytest.approx(1, abs=0.02)


async def test_a_speech_request_is_trimmed_too():
    async with tone_server(Hesitant()) as http:
        pcm = await pcm_of(http, "One. Two.")
    (start, end), (again, _) = sounds(pcm, floor=1000)
    assert (start, again - end) == pytest.approx((0.03, 0.3), abs=0.002)


def start(scheduler, text="One. Two."):
    stream = Stream(SpeechRequest("v"), 24000, Splitter(100))
    stream.add_text(text, now=0)
    stream.end_text()
    scheduler.admit(stream, now=0)
    return stream


def test_a_stream_with_no_sound_yet_goes_before_one_that_has_run_dry():
    scheduler = Scheduler(slots=2, batch_size=1)
    dry, silent = start(scheduler), start(scheduler)
    dry.advance(Progress(dry.job_at(0, 0), VOWEL, 1), now=0)
    dry.note_played(len(VOWEL), now=0)
    silent.advance(Progress(silent.job_at(0, 0), noise(0.9, -50), 0), now=0)
    assert list(scheduler.plan(0).batch.values()) == [silent]


def test_a_later_piece_does_not_sit_out_in_its_lead_in():
    scheduler = Scheduler(slots=2, batch_size=2)
    fed = start(scheduler)
    fed.advance(Progress(fed.job_at(0, 0), tone(0.5), 4, done=True), now=0)
    fed.advance(Progress(second := fed.job_at(0, 0), noise(0.3, -50), 0), now=0)
    fed.note_played(1, now=0)
    new = start(scheduler)
    assert list(scheduler.plan(0).batch.values()) == [new, fed]
    fed.advance(Progress(second, tone(0.1), 1), now=0)
    assert list(scheduler.plan(0).batch.values()) == [new]


@pytest.mark.parametrize(("step_s", "steps"), [(0.014, 1), (0.068, 2)])
def test_a_short_first_sound_waits_only_if_the_next_step_would_come_too_late(step_s, steps):
    stream = start(Scheduler(slots=1, batch_size=1))
    audio = [*[noise(0.1, -50)] * 5, VOWEL[:960], VOWEL[:FRAME], VOWEL[:FRAME]]
    job = stream.job_at(0, 0)
    given = [stream.advance(Progress(job, pcm, 0), n * step_s) for n, pcm in enumerate(audio)]
    assert [len(chunks) for chunks in given[5:]].index(1) + 1 == steps


async def test_orpheus_speaks_as_it_would_with_no_lead_in(tiny):
    plain, hesitant = make_orpheus(tiny), with_lead_in(make_orpheus(tiny))
    text, spoken = "Please hold while I check your order. Of course.", []
    for backend in (plain, hesitant):
        async with Engine(backend).running() as engine:
            chunks = await speak_whole(engine, SpeechRequest(sampling=Sampling(seed=0)), text)
        spoken.append(np.concatenate([chunk.pcm for chunk in chunks]))
    assert len(spoken[1]) == pytest.approx(len(spoken[0]), abs=2 * MARGIN)
    assert lead_in_s(spoken[1]) == pytest.approx(lead_in_s(spoken[0]), abs=0.03)


@pytest.mark.parametrize(("asked", "prompted"), [(0, 0), (2, 2), (8, FRAMES - 1)])
async def test_a_voices_own_silence_in_the_prompt_saves_as_many_steps(tiny, asked, prompted):
    backend = with_lead_in(make_orpheus(tiny))
    backend.learn_silence(asked)
    sentence = tiny.sentence("Of course", "leo")
    async with Engine(backend).running() as engine:
        chunks = await speak_whole(engine, SpeechRequest("leo"), sentence["text"])
    assert backend._silence["leo"] == QUIET_IDS * prompted
    made = sum(chunk.output_tokens for chunk in chunks) - (len(sentence["output_ids"]) - 1)
    assert made == 7 * (FRAMES - prompted)
