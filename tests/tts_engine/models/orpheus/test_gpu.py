"""The real fast path: Triton kernels inside CUDA graphs."""

import asyncio
from dataclasses import replace

import pytest
import torch

from tests.support.llm import generate, make_orpheus, make_runner, request
from tests.support.snac import exact_decoder, livened, worst_error
from tests.support.speaking import speak_whole
from tts_engine.engine.engine import Engine
from tts_engine.interface import SpeechRequest
from tts_engine.models.orpheus.shapes import ORPHEUS_3B
from tts_engine.nn.llm import ops
from tts_engine.nn.llm.config import LlamaConfig
from tts_engine.nn.llm.matrices import Int8Matrix, Matrix
from tts_engine.nn.llm.scaled import Scaled
from tts_engine.nn.placement import Placement
from tts_engine.nn.precision import choose_precision
from tts_engine.nn.snac.weights import random_snac

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["bf16", "int8", "fp8"])
def placement(request):
    placement = Placement.best(request.param)
    assert placement.graphed
    if placement.precision != request.param:
        pytest.skip("this card has no FP8")
    return placement


def test_the_runner_gives_the_expected_ids_in_a_changing_batch(tiny, placement):
    runner = make_runner(tiny.model, placement, slots=12, pages=200)
    ids = generate(runner, [request(s["prompt_ids"]) for s in tiny.sentences], churn=1)
    assert ids == [s["output_ids"] for s in tiny.sentences]


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 2e-3), (torch.float16, 5e-2)])
def test_streamed_snac_equals_the_whole_decode(dtype, limit):
    torch.manual_seed(0)
    model = livened(random_snac())  # which magnifies any rounding some twenty times
    decoder = exact_decoder(model, 6, replace(Placement.best(), codec_dtype=dtype))
    assert worst_error(model, decoder, [1, 2, 5, 9, 14, 20, 31], 6, seed=0, chunks=[1]) < limit


@pytest.mark.parametrize("rows", [1, 16, 100, 1500])
@pytest.mark.parametrize(("outputs", "inputs"), [(3072, 8192), (16384, 3072)])
def test_an_int8_product_of_true_size_is_right_and_repeats_bit_for_bit(rows, outputs, inputs):
    best = Placement.best("int8")
    matrix = Int8Matrix.of(Matrix(torch.randn(outputs, inputs, device=best.device) / inputs**0.5))
    x = Scaled(torch.randn(rows, inputs, device=best.device, dtype=best.dtype))
    replay = best.capture()(lambda: matrix(x, best.llm_ops).values)
    first = replay().clone()
    torch.testing.assert_close(first, matrix(x, ops).values, atol=1e-3, rtol=2**-7)
    assert all(torch.equal(replay(), first) for _ in range(20))


def test_every_precision_of_the_card_can_be_timed(caplog):
    caplog.set_level("INFO", "tts_engine.nn.precision")
    best = Placement.best()
    choose_precision(best, LlamaConfig.from_json(ORPHEUS_3B))
    (record,) = caplog.records
    assert all(f"{name} takes" in record.message for name in ("bf16", *best.quantizations))


def test_the_engine_passes_its_self_check_and_speaks_many_sentences_at_once(tiny, placement):
    backend = make_orpheus(tiny, placement, slots=32)
    assert not backend.fallbacks

    async def speak_all():
        async with Engine(backend).running() as engine:
            return await asyncio.gather(
                *(speak_whole(engine, SpeechRequest(s["voice"]), s["text"]) for s in tiny.sentences)
            )

    lengths = [sum(len(chunk.pcm) for chunk in chunks) for chunks in asyncio.run(speak_all())]
    trimmed = [s["samples"] - length for s, length in zip(tiny.sentences, lengths, strict=True)]
    assert all(0 <= samples <= 480 for samples in trimmed)  # of the silence before its first sound
