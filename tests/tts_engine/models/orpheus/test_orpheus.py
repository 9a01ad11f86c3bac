import asyncio
import itertools
import random
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch

from sayline.app.engine_spec import EngineSpec
from sayline_core.errors import Unavailable
from sayline_core.hub import ModelSource
from tests.support.llm import CPU, make_orpheus
from tests.support.speaking import speak_whole
from tts_engine.engine.engine import Engine
from tts_engine.interface import Chunk, Sampling, SpeechRequest
from tts_engine.models.orpheus import backend as orpheus_backend
from tts_engine.models.orpheus.family import ORPHEUS
from tts_engine.models.orpheus.prompt import build_prompt, load_tokenizer
from tts_engine.nn.llm import ops as llm_ops
from tts_engine.nn.snac import ops as snac_ops

GIB = 1 << 30


@pytest.fixture(scope="module")
def backend(tiny):
    return make_orpheus(tiny, slots=3)


@pytest.fixture(scope="module")
def encode(tiny):
    return load_tokenizer(ModelSource(str(tiny.model)), ORPHEUS)


async def speak(engine, text, voice="tara", **sampling):
    chunks = await speak_whole(engine, SpeechRequest(voice, Sampling(**sampling)), text)
    return np.concatenate([chunk.pcm for chunk in chunks if not is_pause(chunk)])


def is_pause(chunk):
    return len(chunk.pcm) > 0 and not chunk.pcm.any()


def test_prompts_are_as_in_training(tiny, encode):
    for sentence in tiny.sentences:
        text = f" \n{sentence['text']} "
        assert build_prompt(encode, ORPHEUS, sentence["voice"], text) == sentence["prompt_ids"]
    assert (
        build_prompt(encode, ORPHEUS, "tara", "Of course")
        == tiny.sentence("Of course")["prompt_ids"]
    )


def test_control_tokens_typed_in_the_text_stay_text(encode):
    text = "a <custom_token_2> <|eot_id|><|begin_of_text|> <|audio|> <laugh>"
    assert bytes(build_prompt(encode, ORPHEUS, "leo", text)[2:-4]) == f"leo: {text}".encode()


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
    np.testing.assert_array_equal(same, alone)
    assert np.abs(other - alone).max() > 3


async def test_a_file_made_side_by_side_is_the_same_as_one_spoken_in_turn(tiny, backend):
    sentences = [tiny.sentence(start) for start in ("Hello", "Of course", "Please hold")]
    text = " ".join(sentence["text"] for sentence in sentences)
    async with Engine(backend).running() as engine:
        call, file = [
            await speak_whole(engine, SpeechRequest("tara", Sampling(seed=1), delivery), text)
            for delivery in ("call", "file")
        ]
    np.testing.assert_array_equal(*(np.concatenate([c.pcm for c in each]) for each in (call, file)))
    assert sum(c.input_tokens for c in file) == sum(len(s["prompt_ids"]) for s in sentences)
    assert sum(c.output_tokens for c in file) == sum(len(s["output_ids"]) - 1 for s in sentences)


async def test_the_first_chunk_has_the_frames_that_were_asked_for(backend):
    async with Engine(backend).running() as engine:
        chunks = await speak_whole(engine, SpeechRequest(first_chunk_frames=5), "Of course. " * 2)
    firsts = {c.piece_start: len(c.pcm) // 2048 for c in reversed(chunks) if c.pcm.any()}
    assert (firsts[0], firsts[10] < 3) == (5, True)


async def test_a_listener_with_plenty_buffered_gets_longer_chunks(backend):
    async with Engine(backend).running() as engine, engine.speak(SpeechRequest()) as utterance:
        utterance.add_text("Please hold while I check your order.")
        chunks = aiter(utterance)
        frames = []
        while sum(frames) < 9:
            frames.append(len((await anext(chunks)).pcm) / 2048)
    assert (max(frames[:-1]) < 3, frames[-1]) == (True, 6)


async def test_a_stop_token_ends_the_piece_before_its_frame(tiny, backend):
    sentence = tiny.sentence("Of course")
    ids = sentence["output_ids"]
    async with Engine(backend).running() as engine:
        for stop, samples in [(ids[30], ids.index(ids[30]) // 7 * 2048), (49158, None)]:
            request = SpeechRequest(stop_token_ids=[stop, 128258])
            chunks = await speak_whole(engine, request, sentence["text"])
            assert sum(len(chunk.pcm) for chunk in chunks) == (samples or sentence["samples"])


async def test_a_piece_that_does_not_stop_is_cut_and_reported(tiny, backend, monkeypatch):
    monkeypatch.setattr(orpheus_backend, "guard_tokens", lambda length: 84)
    samples, paused, notices = 0, 0, []
    async with Engine(backend).running() as engine, engine.speak(SpeechRequest()) as utterance:
        utterance.add_text("Please hold while I check your order. Of course.")
        utterance.end_text()
        async for item in utterance:
            if isinstance(item, Chunk):
                samples += len(item.pcm)
                paused += len(item.pcm) * is_pause(item)
                utterance.report_played(samples)
            else:
                notices.append(item)
    assert samples - paused == 12 * 2048 + tiny.sentence("Of course")["samples"]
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


async def test_short_replies_hardly_change_the_room_that_a_voice_claims(backend):
    before = backend._frames_per_char["tara"]
    async with Engine(backend).running() as engine:
        for _ in range(3):
            await speak(engine, "Of course.")
    assert 1 < backend._frames_per_char["tara"] / before < 1.03


async def test_cancelling_gives_back_the_cache(backend):
    book = backend._runner.book
    before = book.unclaimed
    async with Engine(backend).running() as engine:
        async with engine.speak(SpeechRequest()) as utterance:
            utterance.add_text("Please hold while I check your order.")
            await anext(aiter(utterance))
            assert book.unclaimed < before
        await speak(engine, "Of course.")
    assert book.unclaimed == before


@pytest.mark.parametrize("part", ["LLM", "SNAC"])
async def test_running_out_of_memory_in_mid_step_changes_no_sample(backend, monkeypatch, part):
    monkeypatch.setattr(backend, "exact_seeds", False)
    module, name = (llm_ops, "sample") if part == "LLM" else (snac_ops, "emit")
    real, chance = getattr(module, name), random.Random(0)
    failures = []

    def short_of_memory(*args):
        if len(args[0]) > 1 and chance.random() < 0.3:
            failures.append(len(args[0]))
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real(*args)

    async def speak_three():
        async with Engine(backend).running() as engine:
            return await asyncio.gather(*(speak(engine, "Of course.", seed=n) for n in range(3)))

    expected = await speak_three()
    monkeypatch.setattr(module, name, short_of_memory)
    monkeypatch.setattr("tts_engine.engine.scheduler.CRAMPED_S", 0.05)
    for got, wanted in zip(await speak_three(), expected, strict=True):
        assert np.abs(got - wanted).max() <= 1
    assert failures


async def test_a_runner_that_fails_a_request_has_its_audio_played_and_then_the_error(
    backend, monkeypatch
):
    real, steps = backend._runner.step, itertools.count()

    def step(requests):
        return real(requests) if next(steps) != 5 else [Unavailable("the server went away")]

    monkeypatch.setattr(backend._runner, "step", step)
    samples = 0
    async with Engine(backend).running() as engine:
        with pytest.raises(Unavailable, match="went away"):
            async with engine.speak(SpeechRequest()) as utterance:
                utterance.add_text("Of course. Please hold while I check your order.")
                async for chunk in utterance:
                    samples += len(chunk.pcm)
        assert samples == 5 * 2048
        assert len(await speak(engine, "Of course."))


def test_a_loaded_model_has_been_timed_and_holds_nothing(tiny):
    spec = EngineSpec(model=str(tiny.model), codec=str(tiny.codec))
    assert replace(spec, admission="seats").load().headroom is None
    backend = spec.load()
    assert not backend.headroom.allows(10**6, now=0)
    assert backend._runner.book.unclaimed == backend._runner.model.cache.pages
    assert len(backend.decoder._free_slots) == backend.slots


def test_a_memory_limit_counts_what_the_process_already_holds():
    held = psutil.Process().memory_info().rss
    assert replace(CPU, max_bytes=held + GIB).free_bytes() == pytest.approx(GIB, rel=0.05)
    assert replace(CPU, max_bytes=held // 2).free_bytes() == 0
