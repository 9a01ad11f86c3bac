"""Higgs as an engine."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest
import torch

from sayline_core.audio.pcm import to_pcm
from sayline_core.audio.resampling import PacketResampler
from sayline_core.errors import InvalidRequest, Overloaded
from tests.support.contract import Contract
from tests.support.higgs import FRAMES
from tests.support.lead_in import spoken_chars
from tests.support.speaking import speak_whole
from tts_engine.engine.backend import Job, OutOfMemory
from tts_engine.engine.engine import Engine
from tts_engine.interface import Reference, Sampling, SpeechRequest
from tts_engine.models.higgs import backend as backend_module
from tts_engine.models.higgs import speaker_cache, writer
from tts_engine.models.higgs.codec import FRAME_SAMPLES
from tts_engine.models.higgs.delay import END
from tts_engine.models.higgs.loader import load
from tts_engine.models.higgs.writer import Settings
from tts_engine.text import Piece

TEXT = "Please hold while I look."


class TestContract(Contract):
    @pytest.fixture
    def backend(self, higgs):
        return higgs


def job_for(text=TEXT, voice="higgs-woman", prompt=None, first=None, **sampling):
    sampling = Sampling(**{"seed": 1} | sampling)
    return Job(Piece(text, 0), voice, sampling, prompt, first_chunk_frames=first)


def speak(backend, job):
    assert backend.start(job)
    progress = []
    while not (progress and progress[-1].done):
        try:
            progress += backend.step([job])
        except OutOfMemory:
            progress.append(progress[-1]._replace(pcm=np.empty(0, np.int16), notice="retried"))
    return progress


def audio(progress):
    return np.concatenate([each.pcm for each in progress])


@pytest.fixture(scope="module")
def usual(higgs):
    return speak(higgs, job_for())


@pytest.fixture
def prompts_built(higgs, monkeypatch):
    """The speaker and the text of each prompt that is read."""
    built, read = {}, []
    build, read_prompts = higgs._prompter.build, higgs._llm.read_prompts

    def note_built(*script):
        built[prompt := build(*script)] = script
        return prompt

    def note_read(prompts):
        read.extend(built[prompt] for prompt in prompts.values())
        return read_prompts(prompts)

    monkeypatch.setattr(higgs._prompter, "build", note_built)
    monkeypatch.setattr(higgs._llm, "read_prompts", note_read)
    return read


def test_a_clone_sounds_as_transformers_makes_it(
    higgs, prompter, generate, processor, caller_speech, monkeypatch
):
    monkeypatch.setattr(higgs, "_settings", Settings(ras_win_max_num_repeat=99))
    pcm = PacketResampler(16000, 24000).resample(caller_speech)[: 20 * FRAME_SAMPLES]
    speaker = higgs.clone(Reference("digest", "All right.", None), pcm)
    codes = processor.audio_tokenizer.encode(torch.tensor(pcm / 32768).float()[None, None])
    assert np.array_equal(speaker.frames, codes.audio_codes[0].T)
    assert len(np.unique(speaker.frames)) > 20

    prompt = prompter.build(speaker, TEXT)
    rows = generate(prompt)
    whole = to_pcm(processor.decode(torch.from_numpy(rows)[None]).numpy())
    progress = speak(higgs, job_for(voice="", prompt=speaker, first=0, temperature=0))
    np.testing.assert_allclose(audio(progress), whole, atol=30)
    assert sum(each.input_tokens for each in progress) == len(prompt.ids)
    assert sum(each.output_tokens for each in progress) == len(rows) - 1


async def test_a_request_may_bring_a_recording(higgs, caller_speech, prompts_built):
    async def recording():
        return PacketResampler(16000, 24000).resample(caller_speech)[:24000]

    request = SpeechRequest(reference=Reference("digest", "All right.", recording))
    async with Engine(higgs).running() as engine:
        assert len(audio(await speak_whole(engine, request, TEXT))) == FRAMES * FRAME_SAMPLES
    [(speaker, _)] = prompts_built
    assert (speaker.transcript, len(speaker.frames)) == ("All right.", 25)


def test_what_cannot_be_cloned_is_refused(higgs, monkeypatch):
    with pytest.raises(InvalidRequest, match="too short"):
        higgs.clone(Reference("a", "Hi.", None), np.zeros(100, np.int16))
    with pytest.raises(InvalidRequest, match="too long"):
        higgs.clone(Reference("b", "語" * 1000, None), np.zeros(2000, np.int16))
    fail_once(monkeypatch, higgs._codec, "encode", call=1)
    with pytest.raises(Overloaded):
        higgs.clone(Reference("c", "Hi.", None), np.zeros(2000, np.int16))


def test_a_described_voice_has_one_sample_and_is_then_cloned(higgs, prompts_built, monkeypatch):
    voice = "a cheerful old man"
    first = speak(higgs, job_for(voice=voice))
    assert len(audio(first)) == FRAMES * FRAME_SAMPLES
    speak(higgs, job_for("Next.", voice, seed=2, max_tokens=8))
    (unheard, text), (speaker, _), (again, _) = prompts_built
    assert (unheard.frames, text) == (None, speaker_cache.SAMPLE_TEXT)
    assert (speaker.description, len(speaker.frames), again) == (voice, FRAMES, speaker)

    monkeypatch.setattr(higgs, "_speakers", speaker_cache.SpeakerCache())
    speak(higgs, job_for(voice=voice, seed=3, temperature=2.0, max_tokens=8))
    assert np.array_equal(prompts_built[-1][0].frames, speaker.frames)


def test_the_speaker_cache_is_bounded_and_survives_a_failed_sample(monkeypatch, caplog):
    monkeypatch.setattr(speaker_cache, "_MAX_VOICES", 2)
    voices = speaker_cache.SpeakerCache()
    assert voices.add("a b", []).frames is None and "may vary" in caplog.text
    voices.add("c d", [np.zeros(8)])
    assert voices.find("a b")
    voices.add("e f", [np.zeros(8)])
    assert voices.find("a b") and not voices.find("c d")


def test_progress_follows_the_voices_pace(usual):
    frames = np.cumsum([len(each.pcm) // FRAME_SAMPLES for each in usual])
    # The shrunken model's sample is quicker than any speech, so a frame counts as a character.
    assert spoken_chars(usual)[:-1] == frames[:-1].tolist()
    assert (usual[-1].spoken_chars, usual[-1].notice) == (len(TEXT), None)


def test_the_first_chunk_is_as_long_as_was_asked(higgs):
    assert len(speak(higgs, job_for(first=11))[0].pcm) == 11 * FRAME_SAMPLES


def test_a_model_that_runs_on_is_cut_off(higgs, monkeypatch):
    progress = speak(higgs, job_for(max_tokens=17))
    assert (len(audio(progress)), progress[-1].notice.code) == (10 * FRAME_SAMPLES, "length_guard")
    monkeypatch.setattr(backend_module, "_GUARD", backend_module._GUARD._replace(extra_frames=2))
    progress = speak(higgs, job_for("Hi."))
    assert (len(audio(progress)), progress[-1].notice.code) == (14 * FRAME_SAMPLES, "length_guard")


def test_a_model_that_says_nothing_is_reported(higgs, monkeypatch):
    monkeypatch.setattr(
        writer, "_sample", lambda _, generations: np.full((len(generations), 2, 8), END)
    )
    [progress] = speak(higgs, job_for())
    assert (len(progress.pcm), progress.spoken_chars, progress.notice.code) == (0, 0, "no_audio")


def fail_once(monkeypatch, owner, name, call):
    real, calls = getattr(owner, name), []

    def failing(*args):
        result = real(*args)
        calls.append(args)
        if len(calls) == call:
            raise torch.OutOfMemoryError
        return result

    monkeypatch.setattr(owner, name, failing)


def test_running_out_of_memory_loses_nothing(higgs, usual, monkeypatch):
    fail_once(monkeypatch, higgs._llm, "read_rows", call=20)
    fail_once(monkeypatch, higgs._codec, "decode", call=2)
    progress = speak(higgs, job_for())
    assert [each.notice for each in progress].count("retried") == 2
    assert np.array_equal(audio(progress), audio(usual))


def test_a_job_waits_for_room_and_a_cancelled_one_gives_it_up(higgs, usual):
    one, other, waiting = job_for(voice="a voice never heard"), job_for(), job_for()
    assert higgs.start(one) and higgs.start(other) and not higgs.start(waiting)
    higgs.step([one, other])
    higgs.release(one)
    higgs.release(other)
    assert np.array_equal(audio(speak(higgs, waiting)), audio(usual))


async def test_on_a_cpu_a_seed_gives_the_same_audio_whatever_else_runs(tiny_higgs, usual):
    backend = load(*tiny_higgs.sources, 2)
    if backend.on_gpu:
        pytest.skip("a GPU batches")
    backend.headroom = None
    request = SpeechRequest(sampling=Sampling(seed=1))
    async with Engine(backend).running() as engine:
        same, other = await asyncio.gather(
            speak_whole(engine, request, TEXT),
            speak_whole(engine, replace(request, sampling=Sampling(seed=2)), TEXT),
        )
    assert np.array_equal(audio(same), audio(usual))
    assert not np.array_equal(audio(other), audio(usual))
