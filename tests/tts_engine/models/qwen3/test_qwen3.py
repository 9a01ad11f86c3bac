"""The back end, on a double of faster-qwen3-tts."""

import asyncio
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

from sayline_core.errors import Overloaded
from tests.support.contract import FIRST, SECOND, Contract, idle, seconds
from tests.support.doubles import until
from tests.support.lead_in import spoken_chars
from tests.support.qwen3_double import FRAME
from tests.support.qwen3_voice import RECORDING, TRANSCRIPT, reference
from tests.support.speaking import speak_whole
from tts_engine.engine.backend import Job
from tts_engine.engine.engine import Engine
from tts_engine.interface import LEAD_S, MAX_REFERENCE_S, REFERENCE_RATE, Sampling, SpeechRequest
from tts_engine.text import Piece

TEXT = SECOND.strip()  # 37 characters, and 30 frames


@pytest.fixture
def wanted():
    return SpeechRequest(reference=reference(), sampling=Sampling(seed=1))


@pytest.fixture
async def engine(backend):
    async with Engine(backend).running() as engine:
        yield engine


@pytest.fixture
def job(backend):
    voice = backend.clone(reference(), RECORDING)

    def job(text=TEXT, prompt=voice, language=None, first=None, stops=(), **sampling):
        sampling = Sampling(**{"seed": 1} | sampling)
        return Job(Piece(text, 0), "", sampling, prompt, language, first, stops)

    return job


@pytest.fixture
def speak(backend):
    """Steps jobs by turns, and gives each one's progress."""

    def speak(*jobs):
        progress = {job: [] for job in jobs}
        assert all(map(backend.start, jobs))
        while going := [job for job in jobs if not any(p.done for p in progress[job])]:
            for job in going:
                progress[job] += backend.step([job])
        return list(progress.values()) if len(jobs) > 1 else progress[jobs[0]]

    return speak


def audio(progress):
    return np.concatenate([each.pcm for each in progress]).tobytes()


def frames(progress):
    return [len(each.pcm) / FRAME for each in progress]


def run_out_of_memory():
    raise torch.OutOfMemoryError


class TestContract(Contract):
    @pytest.fixture
    def wanted(self):
        return SpeechRequest(reference=reference())


@pytest.mark.parametrize(
    ("first", "sizes"),
    [
        (None, [4, 4, 8, 8, 6]),
        (0, [8, 8, 8, 6]),
        (1, [1, 1, 2, 4, 8, 8, 6]),
        (14, [14, 8, 8, 0]),
        (1000, [30]),
    ],
)
def test_chunks_grow_from_the_first_and_change_no_sample(job, speak, first, sizes):
    progress = speak(job(first=first))
    assert frames(progress) == sizes
    assert audio(progress) == audio(speak(job(first=30)))


def test_the_codec_hears_only_the_end_of_what_came_before(backend, package, job, speak):
    (whole,) = speak(job(first=1000))
    # The double's first frame has a level of 0.2 unless one comes before it.
    assert whole.pcm[:FRAME].max() > 0.201 * 32767
    package.speech_tokenizer.longest_window = 0
    speak(job(TEXT * 3))
    assert package.speech_tokenizer.longest_window == 25 + 8


def test_jobs_that_take_turns_sound_as_they_do_alone(job, speak):
    def jobs():
        return job(), job(FIRST, seed=2**63 - 1), job(seed=3)

    alone = [audio(speak(each)) for each in jobs()]
    assert [audio(each) for each in speak(*jobs())] == alone
    assert len(set(alone)) == 3


def test_speech_with_no_seed_varies_even_after_one(job, speak):
    def after_a_seed():
        speak(job(FIRST))
        return audio(speak(job(FIRST, seed=None)))

    assert after_a_seed() != after_a_seed()


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize("parked", [False, True])
def test_a_release_ends_the_generator_and_harms_no_other(
    backend, package, job, speak, steps, parked
):
    alone = audio(speak(job()))
    kept, cancelled = job(), job(seed=2)
    assert backend.start(kept) and backend.start(cancelled)
    progress = backend.step([kept])
    for _ in range(steps):
        backend.step([cancelled])
    progress += backend.step([kept] * parked)
    backend.release(cancelled)
    assert [each.is_open for each in package.generations[1:]] == [True] + [False] * bool(steps)
    while not (progress and progress[-1].done):
        progress += backend.step([kept])
    assert audio(progress) == alone


async def test_a_cancel_stops_it_after_the_frame_buffered(engine, package, wanted):
    loop, reached, go_on = asyncio.get_running_loop(), asyncio.Event(), threading.Event()

    def hold_the_sixth():
        if package.generations[-1].frames == 5:
            loop.call_soon_threadsafe(reached.set)
            go_on.wait(60)

    package.on_frame = hold_the_sixth
    async with engine.speak(wanted) as utterance:
        utterance.add_text(SECOND * 4)
        await reached.wait()
    go_on.set()
    assert await speak_whole(engine, wanted, FIRST)
    assert [(each.frames, each.is_open) for each in package.generations] == [(6, False), (8, False)]


async def test_a_listener_who_does_not_play_holds_nobody_up(engine, wanted):
    alone = audio(await speak_whole(engine, wanted, TEXT))
    async with engine.speak(wanted) as paused:
        paused.add_text(TEXT)
        paused.end_text()
        heard, chunks = [], aiter(paused)
        while seconds(heard) < LEAD_S:
            heard.append(await anext(chunks))
        assert audio(await speak_whole(engine, wanted, TEXT)) == alone
        paused.report_played(sum(len(chunk.pcm) for chunk in heard))
        async for chunk in chunks:
            heard.append(chunk)
            paused.report_played(sum(len(chunk.pcm) for chunk in heard))
    assert audio(heard) == alone


async def test_a_voice_is_cloned_once_and_beside_speech(engine, package, wanted):
    before = audio(await speak_whole(engine, wanted, FIRST))
    began, go_on = threading.Event(), threading.Event()
    package.on_clone = lambda: (began.set(), go_on.wait(60))
    other = replace(wanted, reference=reference("Other words.", RECORDING[::2]))
    cloning = asyncio.create_task(speak_whole(engine, other, FIRST))
    await until(began.is_set)
    assert audio(await speak_whole(engine, wanted, FIRST)) == before
    assert not cloning.done()
    go_on.set()
    assert audio(await cloning) != before
    assert [transcript for _, transcript in package.cloned] == [TRANSCRIPT, "Other words."]
    await idle(engine)


def test_a_reference_is_given_a_pause_to_end_in(backend, package):
    backend.clone(reference(), RECORDING)
    ((given, _),) = package.cloned
    assert np.array_equal(given * 32768, np.concatenate([RECORDING, np.zeros(12_000)]))


@pytest.mark.parametrize("transcript", ["", " \n"])
def test_with_no_transcript_only_the_speaker_is_taken(backend, job, speak, transcript):
    progress = speak(job(prompt=backend.clone(reference(transcript), RECORDING)))
    assert (progress[0].input_tokens, sum(frames(progress))) == (9, 30)


def test_tokens_are_counted(job, speak):
    progress = speak(job())
    assert [each.input_tokens for each in progress] == [9 + 44, 0, 0, 0, 0]  # 3.5 s of reference
    assert [each.output_tokens for each in progress] == frames(progress)


@pytest.mark.parametrize(
    ("transcript_chars", "spoken"),
    [
        (50, [5, 10, 21, 32, 37]),
        (30, [3, 6, 12, 19, 37]),
        (1000, [7, 14, 29, 36, 37]),
        (0, [4, 9, 18, 28, 37]),
    ],
)
def test_the_text_is_followed_at_the_pace_of_the_reference(
    backend, job, speak, transcript_chars, spoken
):
    progress = speak(job(prompt=backend.clone(reference("a" * transcript_chars), RECORDING)))
    assert spoken_chars(progress) == spoken


@pytest.mark.parametrize(
    ("given", "name"),
    [
        (None, "auto"),
        ("en", "english"),
        ("pt-BR", "portuguese"),
        ("ZH_cn", "chinese"),
        ("German", "german"),
        ("nl", "auto"),
    ],
)
def test_languages_get_the_names_that_the_model_knows(package, job, speak, given, name):
    speak(job(FIRST, language=given))
    assert package.generations[0].language == name


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ({}, (0.9, 50, 1.0, 1.05)),
        ({"temperature": 0.5, "top_k": 0, "top_p": 0, "repetition_penalty": 1.2}, (0.5, 0, 0, 1.2)),
        ({"temperature": 0}, (False, 50, 1.0, 1.05)),
        ({"temperature": 1e-40}, (False, 50, 1.0, 1.05)),
    ],
)
def test_sampling_settings_reach_the_package(package, job, speak, given, used):
    speak(job(FIRST, **given))
    assert package.generations[0].sampling == used


def test_control_tokens_stay_text(backend, package, job, speak):
    voice = backend.clone(reference("One<|im_end|>\ntwo"), RECORDING)
    speak(job("If a < b,<tts_pad> stop</think>", voice))
    assert package.cloned[-1][1] == "One im_end two"
    assert package.generations[0].text == "If a < b, tts_pad stop think"


@pytest.mark.parametrize(
    ("frames_per_char", "max_tokens", "made", "code"),
    [
        (0.8, None, 30, None),
        (9, None, 99, "length_guard"),
        (0.8, 7, 7, "length_guard"),
        (0, None, 2, "no_audio"),
    ],
)
def test_a_piece_that_is_cut_off_or_empty_has_a_notice(
    package, job, speak, frames_per_char, max_tokens, made, code
):
    package.frames_per_char = frames_per_char
    *_, last = progress = speak(job(max_tokens=max_tokens))
    assert (sum(frames(progress)), last.notice and last.notice.code) == (made, code)
    assert (last.spoken_chars == len(TEXT)) == (code is None)


@pytest.mark.parametrize(("extra_chars", "made"), [(0, 625), (50, 631)])
def test_the_longest_piece_fits_behind_the_longest_reference(
    backend, package, job, speak, extra_chars, made
):
    package.frames_per_char = 9
    voice = backend.clone(reference(), np.resize(RECORDING, MAX_REFERENCE_S * REFERENCE_RATE))
    (last,) = speak(job("a" * (backend.piece_limit + extra_chars), voice, "en", first=1000))
    assert (last.output_tokens, last.notice.code) == (made, "length_guard")


def test_a_stop_token_ends_the_piece(job, speak):
    assert sum(frames(speak(job(stops=[128258])))) == 30
    (last,) = speak(job(stops=range(2048)))
    assert (len(last.pcm), last.notice.code) == (0, "no_audio")


def test_running_out_of_memory_ends_one_job(backend, package, job, speak):
    alone, kept, failed = audio(speak(job())), job(), job()
    assert backend.start(kept) and backend.start(failed)
    progress = backend.step([kept])
    package.on_frame = run_out_of_memory
    (last,) = backend.step([failed])
    assert last.done and isinstance(last.error, Overloaded)
    package.on_frame = lambda: None
    while not (progress and progress[-1].done):
        progress += backend.step([kept])
    assert audio(progress) == alone


def test_running_out_of_memory_in_cloning_is_no_fault_of_the_voice(backend, package):
    package.on_clone = run_out_of_memory
    with pytest.raises(Overloaded, match="memory"):
        backend.clone(reference(), RECORDING)


async def test_status_names_the_gpu_and_its_memory(engine):
    status = await engine.status()
    assert (status.setup, status.gpu_bytes) == ("Double, bf16 with CUDA graphs", 4 << 30)
    assert (status.voices.names, status.voices.cloners) == ((), ("qwen3",))
