import asyncio

import numpy as np
import pytest

from tests.support.llm import make_orpheus
from tts_engine.engine import Engine
from tts_engine.hub import ModelSource
from tts_engine.interface import Chunk, ModelError, Sampling, SpeechRequest
from tts_engine.orpheus import backend as orpheus_backend
from tts_engine.orpheus.loader import plan_cache
from tts_engine.orpheus.prompt import build_prompt, load_tokenizer
from tts_engine.whole import speak_whole

GIB = 1 << 30
PAGE_3B = 114_688 * 64


@pytest.fixture(scope="module")
def backend(tiny):
    return make_orpheus(tiny, seats=3)


@pytest.fixture(scope="module")
def encode(tiny):
    return load_tokenizer(ModelSource(str(tiny.model)))


async def speak(engine, text, voice="tara", **sampling):
    chunks = await speak_whole(engine, SpeechRequest(voice, Sampling(**sampling)), text)
    return np.concatenate([chunk.pcm for chunk in chunks])


def test_prompts_are_as_in_training(tiny, encode):
    for sentence in tiny.sentences:
        text = f" \n{sentence['text']} "
        assert build_prompt(encode, sentence["voice"], text) == sentence["prompt_ids"]
    assert build_prompt(encode, "tara", "Of course") == tiny.sentence("Of course")["prompt_ids"]


def test_control_tokens_typed_in_the_text_stay_text(encode):
    text = "a <custom_token_2> <|eot_id|><|begin_of_text|> <|audio|> <laugh>"
    assert bytes(build_prompt(encode, "leo", text)[2:-4]) == f"leo: {text}".encode()


async def test_every_sample_of_every_piece_arrives(tiny, backend):
    first, second = tiny.sentence("Hello", "leo"), tiny.sentence("Of course", "leo")
    async with Engine(backend).running() as engine:
        pcm = await speak(engine, f"{first['text']} {second['text']}", "leo")
    assert len(pcm) == first["samples"] + second["samples"]


async def test_a_seed_fixes_the_audio_whatever_else_is_spoken(backend):
    async with Engine(backend).running() as engine:
        alone = await speak(engine, "Of course.", seed=5)
        _, same, other = await asyncio.gather(
            speak(engine, "Hello, how can I help you today?"),
            speak(engine, "Of course.", seed=5),
            speak(engine, "Of course.", seed=6),
        )
    assert np.abs(same - alone).max() <= 1
    assert np.abs(other - alone).max() > 3


async def test_a_piece_that_does_not_stop_is_cut_and_reported(tiny, backend, monkeypatch):
    monkeypatch.setattr(orpheus_backend, "guard_tokens", lambda length: 84)
    samples, notices = 0, []
    async with Engine(backend).running() as engine, engine.speak(SpeechRequest()) as utterance:
        utterance.add_text("Please hold while I check your order. Of course.")
        utterance.end_text()
        async for item in utterance:
            if isinstance(item, Chunk):
                samples += len(item.pcm)
                utterance.report_played(samples)
            else:
                notices.append(item)
    assert samples == 12 * 2048 + tiny.sentence("Of course")["samples"]
    assert [notice.code for notice in notices] == ["length_guard"]
    assert "Please hold" in notices[0].message


async def test_the_guard_ends_a_real_runaway(backend, caplog):
    async with Engine(backend).running() as engine:
        pcm = await speak(engine, "Hello.", "leo", temperature=0)  # it goes on "how can I help"
    assert len(pcm) == orpheus_backend.guard_tokens(6) // 7 * 2048
    assert "the model ran on after 'Hello.'" in caplog.text


async def test_a_piece_with_no_sound_is_reported(backend, caplog):
    async with Engine(backend).running() as engine:
        assert len(await speak(engine, "Zq.", temperature=0)) == 0
    assert "the model made no sound for 'Zq.'" in caplog.text


async def test_cancelling_gives_back_the_cache(backend):
    cache = backend._runner._model.cache
    before = cache.free_pages
    async with Engine(backend).running() as engine:
        async with engine.speak(SpeechRequest()) as utterance:
            utterance.add_text("Please hold while I check your order.")
            await anext(aiter(utterance))
            assert cache.free_pages < before
        await speak(engine, "Of course.")
    assert cache.free_pages == before


@pytest.mark.parametrize(("free_gib", "seats"), [(72, 160), (17, 110), (5, 22)])
def test_the_cache_is_sized_from_free_memory(free_gib, seats):
    planned_seats, pages = plan_cache(free_gib * GIB, PAGE_3B, wanted_seats=160)
    assert planned_seats == seats
    assert free_gib / 2 < pages * PAGE_3B / GIB < min(free_gib - 2, free_gib * 7 / 8)


def test_too_little_memory_says_what_to_do():
    with pytest.raises(ModelError, match=r"Only 1\.8 GiB .* --engine piper"):
        plan_cache(int(1.8 * GIB), PAGE_3B, wanted_seats=160)
