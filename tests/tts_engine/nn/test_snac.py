from dataclasses import replace

import numpy as np
import pytest
import torch
from snac import SNAC
from torch.utils.flop_counter import FlopCounterMode

from sayline_core.hub import ModelSource
from tests.support.llm import CPU
from tests.support.replay import Replay
from tests.support.snac import decode_whole, exact_decoder, livened, worst_error
from tts_engine.nn.snac import ops
from tts_engine.nn.snac.weights import SNAC_24KHZ, load_snac, random_snac

FRAME = np.arange(7)[None]


@pytest.fixture(scope="module")
def small(tiny):
    return load_snac(ModelSource(str(tiny.codec)))


@pytest.fixture(scope="module")
def full():
    torch.manual_seed(0)
    return livened(random_snac())


@pytest.mark.parametrize("seed", range(4))
def test_any_chunking_and_batching_equals_the_whole_decode(small, seed):
    lengths = [1, 2, 3, 4, 9, 14, 23]
    assert worst_error(small, exact_decoder(small, 3), lengths, 3, seed) < 1e-4


def test_and_at_the_full_configuration(full):
    assert sum(parameter.numel() for parameter in full.parameters()) == 19_842_914
    assert worst_error(full, exact_decoder(full, 3), [1, 3, 8, 13], 3, seed=0) < 1e-4


def test_and_nearly_in_half_precision(small):
    decoder = exact_decoder(small, 1, replace(CPU, codec_dtype=torch.float16))
    assert 1e-4 < worst_error(small, decoder, [6], 1, seed=0) < 5e-3


def test_and_with_dense_filters_and_no_noise():
    other = {"encoder_dim": 4, "decoder_dim": 64, "depthwise": False, "noise": False}
    model = livened(SNAC(**SNAC_24KHZ | other).requires_grad_(False))
    assert worst_error(model, exact_decoder(model, 1), [5], 1, seed=0) < 1e-4


def test_and_from_replayed_graphs(small):
    replay = Replay(ops)
    decoder = exact_decoder(small, 4, replace(CPU, codec_ops=replay, capture=lambda: replay))
    assert worst_error(small, decoder, [2, 5, 9, 12, 14], 4, seed=0, chunks=[1]) < 1e-4
    assert replay.replays > 14


@pytest.mark.parametrize("model", ["small", "full"])
def test_the_comparison_would_notice_other_noise(request, model):
    model = request.getfixturevalue(model)
    decoder = exact_decoder(model, 1)
    one, other = (decode_whole(model, decoder, FRAME.repeat(4, 0), offset) for offset in (0, 1))
    assert np.linalg.norm(one - other) / np.linalg.norm(one) > 3e-4


def test_first_audio_comes_with_the_third_frame(small):
    decoder = exact_decoder(small, 1)
    stream = decoder.open(seed=0)
    assert [len(decoder.decode([stream], FRAME.tolist())[0]) for _ in range(4)] == [
        0,
        0,
        1387,
        2048,
    ]
    assert stream.owed_samples == 4757
    assert [len(decoder.decode([stream], [None])[0]) for _ in range(3)] == [2048, 2048, 661]


def test_no_sample_is_computed_twice(full):
    def flops(work):
        with FlopCounterMode(display=False) as counter:
            work()
        return counter.get_total_flops()

    decoder = exact_decoder(full, 1)
    stream = decoder.open(seed=0)
    one_frame = flops(lambda: decoder.decode([stream], FRAME.tolist()))
    whole = flops(lambda: decode_whole(full, decoder, FRAME.repeat(10, 0), 0))
    assert one_frame < 1.03 * whole / 10
