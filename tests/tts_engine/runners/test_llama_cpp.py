"""The real llama-server, running tiny-orpheus."""

import asyncio
import shutil

import aiohttp
import numpy as np
import pytest

from sayline.bench.simulators.webrtc_caller import dial
from sayline_core.errors import ModelError, Unavailable
from tests.support.audio import words
from tests.support.doubles import until
from tests.support.gguf_export import to_gguf
from tests.support.llama_server import KEY, SLOT_CONTEXT, SLOTS, llama_server
from tests.support.servers import served
from tests.support.token_streams import LAYOUT, follow, ids_of, opened, request, speak
from tts_engine.runners.interface import NoFrame
from tts_engine.runners.remote import connect

pytestmark = pytest.mark.skipif(
    not shutil.which("llama-server"), reason="needs llama.cpp's llama-server on the PATH"
)


@pytest.fixture(scope="module")
def gguf(tiny, tmp_path_factory):
    return to_gguf(tiny.model, tmp_path_factory.mktemp("gguf") / "tiny-orpheus.gguf")


@pytest.fixture(scope="module")
def server(gguf):
    with llama_server(gguf) as server:
        yield server


@pytest.fixture
async def runner(server):
    async with opened(connect, "llama.cpp", server.url, LAYOUT, key=KEY) as runner:
        yield runner


@pytest.fixture(scope="module")
def sayline(server, tiny):
    flags = ["--runner", "llama.cpp", "--runner-url", server.url, "--runner-key", KEY]
    with served(*tiny.flags, *flags) as sayline:
        yield sayline
        assert KEY not in sayline.log.read_text()


def asking_for(sentence, **changes):
    return request(prompt=sentence["prompt_ids"], **changes)


def as_ids(given):
    assert given[-1] is NoFrame.STOPPED
    return [*ids_of(given[:-1]), LAYOUT.stop_id]


async def idle(server):
    async def is_idle():
        return not await server.busy_slots()

    await until(is_idle)


async def test_more_sentences_than_slots_each_get_their_exact_ids(runner, tiny):
    sentences = [tiny.sentence("Of course", voice) for voice in ("tara", "leo", "leo")]
    sentences.append(tiny.sentence("Hello"))
    assert len(sentences) > SLOTS
    requests = [asking_for(sentence) for sentence in sentences]
    for asked in requests:
        runner.add(asked)
    given = await follow(runner, requests)
    assert [as_ids(frames) for frames in given] == [s["output_ids"] for s in sentences]


async def test_the_server_takes_the_settings_as_they_are_meant(server, runner, tiny, caplog):
    assert runner.context == SLOT_CONTEXT
    assert not caplog.get_records("setup")  # such as that the penalty is ignored
    await speak(runner, asked := asking_for(tiny.sentence("Hello"), max_frames=4, seed=2**63 - 1))
    taken, _ = await server.last_request()
    assert taken["samplers"] == ["penalties", "temperature", "top_k", "top_p"]
    assert (taken["top_k"], taken["n_predict"]) == (0, 28)
    assert taken["repeat_last_n"] == len(asked.prompt) + 28
    assert taken["seed"] != 2**32 - 1  # which would ask for a random one
    settings = [taken[name] for name in ("temperature", "top_p", "repeat_penalty")]
    assert settings == pytest.approx([0.6, 0.8, 1.1])


async def test_a_request_that_may_not_stop_runs_to_its_limit(runner, tiny):
    given = await speak(
        runner, asking_for(tiny.sentence("Of course"), min_frames=13, max_frames=13)
    )
    assert len(given) > 11  # the sentence has ten frames
    assert NoFrame.STOPPED not in given


async def test_the_stop_id_frees_the_slot(server, runner, tiny):
    sentence = tiny.sentence("Of course")
    runner.add(asked := asking_for(sentence))
    assert as_ids((await follow(runner, [asked]))[0]) == sentence["output_ids"]
    await idle(server)
    assert (await server.last_request())[1] < asked.max_frames * LAYOUT.frame_size / 2


async def test_an_abort_frees_the_slot(server, runner, tiny):
    story = tiny.sentence("Let me")
    runner.add(asked := asking_for(story))
    await follow(runner, [asked], frames=2)
    assert len(await server.busy_slots()) == 1
    runner.abort(asked)
    await idle(server)
    assert (await server.last_request())[1] < len(story["output_ids"]) / 2


@pytest.mark.parametrize(
    ("kind", "key", "advice"),
    [("llama.cpp", "wrong", "--runner-key"), ("vllm", KEY, "Give --runner llama.cpp")],
)
def test_a_wrong_key_or_kind_is_explained(server, kind, key, advice):
    with pytest.raises(ModelError, match=advice):
        connect(kind, server.url, LAYOUT, key=key)


async def test_a_server_that_dies_fails_its_request_and_is_used_again_when_back(gguf, tiny):
    story, short = tiny.sentence("Let me"), tiny.sentence("Of course")
    with llama_server(gguf) as first:
        async with opened(connect, "llama.cpp", first.url, LAYOUT, key=KEY) as runner:
            runner.add(asked := asking_for(story))
            (early,) = await follow(runner, [asked], frames=2)
            first.process.kill()
            ((*late, error),) = await follow(runner, [asked])
            assert isinstance(error, Unavailable)
            heard = ids_of(early + late)
            assert heard == story["output_ids"][: len(heard)]
            await asyncio.to_thread(first.process.wait, 20)
            with llama_server(gguf, port=first.url.rpartition(":")[2]):
                assert as_ids(await speak(runner, asking_for(short))) == short["output_ids"]


async def test_whisper_hears_the_words_through_a_call(sayline, whisper):
    text = "Hello, how can I help you today?"
    async with aiohttp.ClientSession(sayline.url) as http, dial(http) as caller:
        caller.send("say", text=text, seed=0)
        caller.send("hangup")
        await caller.expect("call.ended", timeout=90)
    assert (await caller.expect("speech.ended"))["reason"] == "completed"
    # A slow CPU leaves gaps, which are not what this is about.
    sound = [packet.pcm for packet in caller.received if np.abs(packet.pcm).max() > 3]
    assert whisper(np.concatenate(sound)) == words(text)


async def test_talking_over_the_speech_frees_the_slot(sayline, server, tiny, caller_speech):
    story = tiny.sentence("Let me")
    async with aiohttp.ClientSession(sayline.url) as http, dial(http) as caller:
        caller.send("say", text=story["text"], seed=0)
        await caller.expect("speech.started", timeout=60)
        assert await server.busy_slots()
        await caller.talk(caller_speech[:16000])
        assert (await caller.expect("speech.ended"))["reason"] == "barge_in"
        await idle(server)
    assert (await server.last_request())[1] < len(story["output_ids"])
