"""Each of SNAC's Triton kernels against plain torch."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from sayline_core.hub import ModelSource
from tests.support.interpreter import DEVICE, agree
from tests.support.llm import CPU
from tests.support.snac import exact_decoder, worst_error
from tts_engine.nn.snac import kernels, ops
from tts_engine.nn.snac.ops import Cursor, Filter, Memory, Tap
from tts_engine.nn.snac.weights import load_snac

# A stretch's samples, its channels, and the dilation. The first is shorter than its memory.
SHAPES = [(32, 96, 9), (160, 16, 3), (4, 64, 1)]


@pytest.fixture(params=[torch.float16, torch.float32], ids=str)
def dtype(request):
    return request.param


@pytest.fixture(params=SHAPES, ids=str)
def case(request, dtype):
    return make_case(*request.param, dtype)


def make_case(time, channels, dilation, dtype):
    """Rows at the start of an utterance, in its middle, and past its end."""
    torch.manual_seed(0)

    def draw(*shape):
        return torch.randn(shape, device=DEVICE)

    def snake():
        alpha = torch.rand(channels, device=DEVICE) * 3 + 0.3
        return torch.stack([alpha, 1 / alpha])

    def signal(length=6 * dilation):
        rows = [3, 0, 1], [0, 1, 1], [0, 7, 5], [1, 8, 5]
        cursor = Cursor(*(torch.tensor(each, device=DEVICE) for each in rows))
        memory = Memory(draw(4, 2, length, channels).to(dtype), Tap(time, time // 2 + 1))
        return draw(3, time, channels).to(dtype), memory, cursor

    check = partial(agree, ops, kernels, dtype=dtype)
    return SimpleNamespace(draw=draw, snake=snake, signal=signal, channels=channels, agree=check)


def test_convolve(case):
    filter = Filter(None, case.draw(7, 1, case.channels), case.draw(case.channels))
    case.agree("convolve", *case.signal(), filter)


def test_branch(case):
    filter = Filter(case.snake(), case.draw(7, 1, case.channels) / 3, case.draw(case.channels))
    case.agree("branch", *case.signal(), filter, case.snake(), case.draw(case.channels))


def test_pair(case):
    case.agree("pair", *case.signal(length=1), case.snake())


def test_add_noise(case):
    x, gain = case.signal()[0], case.signal()[0]
    starts = torch.tensor([0, 1022, 5000], device=DEVICE)  # the second runs off the table's end
    case.agree("add_noise", x, gain, case.draw(1024), starts)


def test_emit(case):
    filter = Filter(case.snake(), case.draw(7, case.channels, 1) / 30, case.draw(1))
    case.agree("emit", *case.signal(), filter)


@pytest.mark.parametrize(("lanes", "samples"), [(128, 4), (1024, 16)])
def test_other_tiles_give_the_same(monkeypatch, lanes, samples):
    monkeypatch.setattr(kernels, "TILE_LANES", lanes)
    monkeypatch.setattr(kernels, "TILE_SAMPLES", samples)
    case = make_case(70, 16, 3, torch.float32)
    test_branch(case)
    test_emit(case)


def test_a_stream_that_has_run_for_days_is_still_inside_its_utterance():
    case = make_case(160, 16, 3, torch.float32)
    x, memory, cursor = case.signal()
    # Counted in numbers of this signal, these frames are past what 32 bits hold.
    late = cursor._replace(frames=cursor.frames + (1 << 20), ends=cursor.ends + (1 << 20))
    case.agree("pair", x, memory._replace(kept=memory.kept[:, :, :1].clone()), late, case.snake())


def test_snake_is_exact_over_many_turns():
    x = torch.linspace(-30, 30, 4096, device=DEVICE).view(1, -1, 16)
    cursor = Cursor(*(torch.tensor([each], device=DEVICE) for each in (0, 0, 0, 1)))
    memory = Memory(x.new_zeros(1, 2, 1, 16), Tap(x.shape[1], 0))
    got = kernels.pair(x, memory, cursor, x.new_ones(2, 16))[:, :, 16:]
    torch.testing.assert_close(got, x + x.sin() ** 2, atol=6e-6, rtol=0)


def test_half_precision_through_the_kernels_equals_the_whole_decode(tiny, monkeypatch):
    if DEVICE.type == "cpu":
        monkeypatch.setattr(kernels, "TILE_LANES", 1 << 13)  # the interpreter's cost is per program
    model = load_snac(ModelSource(str(tiny.codec)))
    placement = replace(CPU, device=DEVICE, codec_dtype=torch.float16, codec_ops=kernels)
    decoder = exact_decoder(model, 1, placement)
    assert worst_error(model, decoder, [3], 1, seed=0, chunks=[1]) < 5e-3
