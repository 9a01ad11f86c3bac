import numpy as np
import pytest
import torch
from snac.layers import Snake1d
from torch.utils.flop_counter import FlopCounterMode

from tests.support.replay import Replay
from tests.support.snac import decode_whole, worst_error
from tts_engine.hub import ModelSource
from tts_engine.snac.decoder import StreamingDecoder
from tts_engine.snac.weights import load_snac, random_snac

FRAME = np.arange(7)[None]


@pytest.fixture(scope="module")
def small(tiny):
    return load_snac(ModelSource(str(tiny.codec)))


@pytest.fixture(scope="module")
def full():
    torch.manual_seed(0)
    model = random_snac()
    # As initialised, the signal dies away under the biases, and a wrong seam would hardly show.
    for name, parameter in model.decoder.named_parameters():
        if name.endswith("original0"):
            parameter *= 1.5
    for module in model.modules():
        if isinstance(module, Snake1d):
            module.alpha.uniform_(0.5, 2)
    return model


@pytest.mark.parametrize("seed", range(4))
def test_any_chunking_and_batching_equals_the_whole_decode(small, seed):
    lengths = [1, 2, 3, 4, 9, 14, 23]
    assert worst_error(small, StreamingDecoder(small, 3), lengths, 3, seed) < 1e-4


def test_and_at_the_full_configuration(full):
    assert sum(parameter.numel() for parameter in full.parameters()) == 19_842_914
    assert worst_error(full, StreamingDecoder(full, 3), [1, 3, 8, 13], 3, seed=0) < 1e-4


def test_and_from_replayed_graphs(small):
    replay = Replay()
    decoder = StreamingDecoder(small, 4, replay)
    assert worst_error(small, decoder, [2, 5, 9, 12, 14], 4, seed=0, chunks=[1]) < 1e-4
    assert replay.replays > 14


@pytest.mark.parametrize("model", ["small", "full"])
def test_the_comparison_would_notice_other_noise(request, model):
    model = request.getfixturevalue(model)
    decoder = StreamingDecoder(model, 1)
    one, other = (decode_whole(model, decoder, FRAME.repeat(4, 0), offset) for offset in (0, 1))
    assert np.linalg.norm(one - other) / np.linalg.norm(one) > 3e-4


def test_first_audio_comes_with_the_third_frame(small):
    decoder = StreamingDecoder(small, 1)
    stream = decoder.open(seed=0)
    assert [len(decoder.decode([stream], FRAME)[0]) for _ in range(4)] == [0, 0, 1387, 2048]
    assert len(decoder.finish([stream])[0]) == 4757


def test_no_sample_is_computed_twice(full):
    def flops(work):
        with FlopCounterMode(display=False) as counter:
            work()
        return counter.get_total_flops()

    decoder = StreamingDecoder(full, 1)
    stream = decoder.open(seed=0)
    one_frame = flops(lambda: decoder.decode([stream], FRAME))
    whole = flops(lambda: decode_whole(full, decoder, FRAME.repeat(10, 0), 0))
    assert one_frame < 1.03 * whole / 10
