"""The real fast path: Triton kernels inside CUDA graphs."""

import asyncio

import pytest
import torch

from tests.support.llm import generate, make_orpheus, make_runner, request
from tests.support.snac import worst_error
from tts_engine.engine import Engine
from tts_engine.interface import SpeechRequest
from tts_engine.orpheus.loader import Placement
from tts_engine.snac.decoder import StreamingDecoder
from tts_engine.snac.weights import random_snac
from tts_engine.whole import speak_whole

pytestmark = pytest.mark.gpu


@pytest.fixture
def placement():
    placement = Placement.best()
    assert placement.capture
    return placement


def test_the_runner_gives_the_expected_ids_in_a_changing_batch(tiny, placement):
    runner = make_runner(tiny.model, placement, seats=12, pages=200)
    ids = generate(runner, [request(s["prompt_ids"]) for s in tiny.sentences], churn=1)
    assert ids == [s["output_ids"] for s in tiny.sentences]


def test_streamed_snac_equals_the_whole_decode(placement):
    model = random_snac().cuda()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        decoder = StreamingDecoder(model, 6, placement.capture)
        assert worst_error(model, decoder, [1, 2, 5, 9, 14, 20, 31], 6, seed=0) < 1e-4


def test_the_engine_speaks_many_sentences_at_once(tiny, placement):
    async def speak_all():
        async with Engine(make_orpheus(tiny, placement, seats=32)).running() as engine:
            return await asyncio.gather(
                *(speak_whole(engine, SpeechRequest(s["voice"]), s["text"]) for s in tiny.sentences)
            )

    lengths = [sum(len(chunk.pcm) for chunk in chunks) for chunks in asyncio.run(speak_all())]
    assert lengths == [s["samples"] for s in tiny.sentences]
