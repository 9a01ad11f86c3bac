import asyncio
import threading

import numpy as np
import onnx
import pytest
from onnx import helper

from sayline_core.errors import InvalidRequest, ModelError
from tests.support.audio import words
from tests.support.doubles import until
from tests.support.speaking import speak_whole
from tts_engine.engine.backend import Job
from tts_engine.engine.engine import Engine
from tts_engine.interface import LEAD_S, Sampling, SpeechRequest
from tts_engine.models.piper.backend import PiperBackend
from tts_engine.models.piper.catalog import find_voices
from tts_engine.models.piper.network import SplitNetwork, SynthesisOptions, WholeNetwork, _session
from tts_engine.models.piper.noise import draw, expose_noise
from tts_engine.text import Piece

NAME = "en_US-ljspeech-medium"
TEXT = "The people who live along the river say that the water is very cold in the early morning."


async def speak(piper, text):
    async with Engine(piper).running() as engine:
        return await speak_whole(engine, SpeechRequest(), text)


def graph(path):
    model = onnx.load(path)
    expose_noise(model)
    return model


async def test_a_seed_fixes_the_audio_whatever_else_is_spoken():
    async with Engine(PiperBackend(find_voices(NAME), slots=5)).running() as engine:
        speaking = [
            speak_whole(engine, SpeechRequest(None, Sampling(seed=seed), delivery), "Of course.")
            for seed, delivery in [(5, "call"), (5, "file"), (6, "call"), *[(None, "call")] * 2]
        ]
        spoken = await asyncio.gather(*speaking)
    audio = [b"".join(chunk.pcm.tobytes() for chunk in chunks) for chunks in spoken]
    assert audio[0] == audio[1]
    assert len(set(audio)) == 4


def test_the_noise_that_replaces_the_graphs_own_is_standard_and_differs_by_source():
    like = helper.make_tensor_value_info("like", onnx.TensorProto.FLOAT, None)
    nodes = [helper.make_node("RandomNormalLike", ["like"], [name]) for name in "ab"]
    outputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "ab"]
    model = helper.make_model_gen_version(
        helper.make_graph(nodes, "noise", [like], outputs),
        opset_imports=[helper.make_opsetid("", 15)],
    )
    expose_noise(model)
    inputs = {"like": np.zeros((1, 192, 6000), np.float32), **draw(np.random.default_rng(1))}
    a, b = _session(model).run(None, inputs)
    assert a.shape == b.shape == (1, 192, 6000)
    np.testing.assert_allclose([a.mean(), a.std(), (a * b).mean()], [0, 1, 0], atol=0.01)


@pytest.mark.parametrize("length", [6, 60])
def test_the_chunks_join_into_what_the_uncut_network_gives(length):
    path = find_voices(NAME)[0].model
    ids = [1, 0, *[id for i in range(length) for id in (14 + i % 25, 0)], 2]
    no_noise = SynthesisOptions(np.array([0, 1, 0], np.float32), np.random.default_rng())
    (whole,) = WholeNetwork(graph(path)).speak(ids, no_noise)
    chunks = [each.audio for each in SplitNetwork(graph(path)).speak(ids, no_noise)]
    assert len(chunks[0]) == 12 * 256
    np.testing.assert_allclose(np.concatenate(chunks), whole.audio, atol=1e-4)


def test_first_audio_costs_the_same_however_long_the_sentence(piper, monkeypatch):
    network, encoded = piper._voices[NAME]._network, []
    encode = network._encode
    monkeypatch.setattr(
        network, "_encode", lambda ids, s: encoded.append(len(ids)) or encode(ids, s)
    )
    for text in (TEXT, TEXT * 3):
        next(piper._voices[NAME].speak(text))
    assert encoded == [85, 85]


async def test_whisper_hears_the_text_and_each_span_is_where_it_says(piper, whisper):
    chunks = await speak(piper, TEXT)
    assert len(set(whisper(np.concatenate([c.pcm for c in chunks]), 22050)) ^ set(words(TEXT))) <= 2
    end = TEXT.index(" say")
    heard = whisper(np.concatenate([c.pcm for c in chunks if c.span[0] < end]), 22050)
    assert abs(len(heard) - len(words(TEXT[:end]))) <= 1


@pytest.mark.parametrize("text", ["a\x00b\x1b c", "x" * 400, "9" * 70, "ǂ", "[[ h@l'oU ]] <b>"])
async def test_odd_text_is_spoken_to_its_end(piper, text):
    assert (await speak(piper, text))[-1].span[1] == len(text)


async def test_text_that_espeak_spells_out_is_encoded_in_bounded_runs(piper, monkeypatch):
    monkeypatch.setattr(piper, "monolingual", False)
    network, encoded = piper._voices[NAME]._network, []
    encode = network._encode
    monkeypatch.setattr(
        network, "_encode", lambda ids, s: encoded.append(len(ids)) or encode(ids, s)
    )
    text = "Hello " + "привет мир " * 12 + "and goodbye."
    chunks = await speak(piper, text)
    assert max(encoded) < 730 < sum(length for length in encoded if length != 85)
    assert {chunk.span[1] for chunk in chunks} >= {5, text.index(" and"), len(text)}


def test_several_cores_each_take_a_job_and_neither_waits_for_the_other(monkeypatch):
    monkeypatch.setattr("tts_engine.models.piper.backend.usable_cores", lambda: 2)
    monkeypatch.setattr("tts_engine.models.piper.backend._time_voice", lambda voice: 0.22)
    backend = PiperBackend(find_voices(NAME))
    jobs = [Job(Piece(text, 0), NAME, Sampling()) for text in ("Hello there.", TEXT)]
    assert (backend.batch_size, backend.slots, *map(backend.start, jobs)) == (2, 7, True, True)
    may_go_on = threading.Event()
    backend._work[jobs[1]] = (each for each in backend._work[jobs[1]] if may_go_on.wait(30))
    progress = backend.step(jobs)
    assert {each.job for each in progress} == {jobs[0]}
    may_go_on.set()
    progress += backend.step(jobs[1:])
    assert [sum(len(p.pcm) for p in progress if p.job is job) for job in jobs] == [3072, 6144]


async def test_a_voice_reads_its_own_locale_and_refuses_another_script(piper):
    assert piper.reading(NAME).language == "en_US"
    async with Engine(piper).running() as engine:
        with pytest.raises(InvalidRequest, match="cannot read this script"):
            await speak_whole(engine, SpeechRequest(delivery="stream"), "你好")


def test_a_listener_with_audio_in_hand_gets_full_chunks_from_the_start(piper):
    piper.start(job := Job(Piece(TEXT, 0), NAME, Sampling(), buffered_s=0.9))
    assert sum(len(each.pcm) for each in piper.step([job])) == 80 * 256
    piper.release(job)


async def test_little_more_than_the_lead_is_made_of_speech_that_is_held(piper):
    async with Engine(piper).running() as engine, engine.speak(SpeechRequest()) as utterance:
        utterance.add_text(TEXT)
        utterance.end_text()
        (stream,) = engine._utterances
        await until(lambda: not stream.has_credit)
        assert stream.made_samples < 1.1 * LEAD_S * stream.sample_rate


def test_pipers_phoneme_brackets_stay_text(piper):
    phonemes = piper._voices[NAME]._phonemes
    assert phonemes("say [[[cat]]] now") == phonemes("say [cat] now")


def test_finds_voices_by_file_and_folder(tmp_path):
    (published,) = find_voices(NAME)
    (tmp_path / "mine.onnx").symlink_to(published.model)
    with pytest.raises(ModelError, match=r"has no mine\.onnx\.json"):
        find_voices(str(tmp_path))
    (tmp_path / "mine.onnx.json").symlink_to(published.config)
    found = find_voices(f"{tmp_path}, {tmp_path / 'mine.onnx'},{NAME}")
    assert [voice.name for voice in found] == ["mine", "mine", NAME]


def test_a_bad_voice_says_what_to_do(tmp_path):
    with pytest.raises(ModelError, match="not a Piper voice"):
        find_voices("ljspeech")
    (tmp_path / "bad.onnx").write_text("not a model")
    (tmp_path / "bad.onnx.json").symlink_to(find_voices(NAME)[0].config)
    with pytest.raises(ModelError, match=r"bad\.onnx is damaged"):
        PiperBackend(find_voices(str(tmp_path)))
