"""Which precision each card gets, and what it falls back on."""

from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest
import torch

from sayline_core.errors import ModelError
from tests.support.llm import CPU
from tests.support.replay import Replay
from tts_engine.models.orpheus.shapes import ORPHEUS_3B
from tts_engine.nn import precision
from tts_engine.nn.llm import matrices, ops
from tts_engine.nn.llm.config import LlamaConfig
from tts_engine.nn.llm.scaled import FP8, Scaled
from tts_engine.nn.llm.weights import random_checkpoint
from tts_engine.nn.placement import Placement, quantizations_for
from tts_engine.nn.precision import Cost, choose_precision, decide, needed_bytes, time_token
from tts_engine.nn.snac import ops as plain_codec

ORPHEUS = LlamaConfig.from_json(ORPHEUS_3B)
SMALL = replace(ORPHEUS, vocab_size=32, width=64, mlp_width=96, heads=4, kv_heads=2, head_dim=16)
ADA = replace(CPU, dtype=torch.bfloat16, quantizations=("int8", "fp8"))
# Each card's capability, peak GB/s and free GB.
CARDS = {
    "A10": ((8, 6), 600, 23),
    "3060": ((8, 6), 360, 12),
    "L4": ((8, 9), 300, 23),
    "4090": ((8, 9), 1008, 24),
    "5090": ((12, 0), 1792, 32),
    "A100": ((8, 0), 1555, 41),
    "H100": ((9, 0), 3350, 84),
}


def modelled(card, **shares):
    """Costs at a share of the peak bandwidth, which is 0.8 unless one is given for a precision."""
    capability, bandwidth, _ = CARDS[card]
    costs = {}
    for quantization in (None, *quantizations_for(capability)):
        placement = replace(ADA, quantization=quantization)
        read_gb = 2.82 if quantization else 5.64
        token_s = read_gb / bandwidth / shares.get(placement.precision, 0.8)
        costs[placement.precision] = Cost(token_s, needed_bytes(placement, ORPHEUS))
    return costs


@pytest.mark.parametrize(
    ("card", "shares", "expected"),
    [
        ("H100", {}, "bf16"),
        ("A100", {}, "bf16"),
        ("5090", {}, "bf16"),
        ("4090", {}, "int8"),
        ("4090", {"int8": 0.6, "fp8": 0.9}, "int8"),  # FP8 is faster, but int8 is fast enough
        ("4090", {"int8": 0.4}, "fp8"),
        ("A10", {}, "int8"),
        ("A10", {"int8": 0.42}, "bf16"),  # int8 would gain next to nothing
        ("3060", {}, "int8"),
        ("L4", {}, "int8"),
        ("L4", {"fp8": 0.85}, "int8"),  # too small a gain for FP8's loss
        ("L4", {"int8": 0.65, "fp8": 0.85}, "fp8"),
    ],
)
def test_accuracy_is_given_up_only_for_speed_that_is_needed(card, shares, expected):
    assert decide(modelled(card, **shares), CARDS[card][2] * 10**9) == expected


@pytest.mark.parametrize(
    ("card", "free_gb", "expected"),
    [("H100", 10, "bf16"), ("H100", 8, "int8"), ("H100", 6.6, "fp8"), ("A100", 2, "int8")],
)
def test_or_for_memory(card, free_gb, expected):
    assert decide(modelled(card), int(free_gb * 1e9)) == expected


def test_the_weights_are_counted_as_they_are_loaded():
    layer = random_checkpoint(SMALL, CPU.device, CPU.dtype).load().layers[0]
    assert sum(each.weight.numel() for each in layer.matrices) == SMALL.layer_weights


@pytest.fixture
def timings(monkeypatch):
    """Seconds by precision. One that is taken out cannot be run."""
    timings = {"bf16": 0.007, "int8": 0.0035, "fp8": 0.003}
    monkeypatch.setattr(precision, "time_token", lambda each, _: timings[each.precision])
    monkeypatch.setattr(Placement, "free_bytes", lambda _: 24 * 10**9)
    return timings


def test_the_choice_is_logged_with_every_time_and_the_switch(timings, caplog):
    caplog.set_level("INFO", "tts_engine.nn.precision")
    assert choose_precision(ADA, ORPHEUS) == replace(ADA, quantization="int8")
    for words in ("runs in int8", "--precision", "bf16 takes 7.00", "int8 takes 3.50", "fp8 takes"):
        assert words in caplog.text


@pytest.mark.parametrize(
    ("skip", "expected"),
    [(["int8"], "fp8"), (["int8", "fp8"], "bf16"), (["bf16", "int8", "fp8"], "bf16")],
)
def test_a_precision_that_has_failed_is_not_run_again(timings, caplog, skip, expected):
    for name in skip:
        del timings[name]
    assert choose_precision(ADA, ORPHEUS, skip).precision == expected
    assert "cannot be timed" not in caplog.text


def test_one_that_cannot_be_timed_is_left_out(timings, caplog):
    del timings["int8"]
    assert choose_precision(ADA, ORPHEUS).precision == "fp8"
    assert "int8 cannot be timed" in caplog.text


def test_the_plain_path_is_left_as_it_is(timings, caplog):
    assert choose_precision(CPU, ORPHEUS) is CPU
    assert not caplog.records


@pytest.mark.parametrize(("quantization", "layers"), [(None, 2), ("int8", 4), ("fp8", 4)])
def test_timing_replays_enough_distinct_layers_and_counts_for_all(
    monkeypatch, quantization, layers
):
    replay, products = Replay(ops), []
    clock = SimpleNamespace(perf_counter=count().__next__)  # by which each run takes a second
    monkeypatch.setattr(precision, "time", clock)
    monkeypatch.setattr(precision, "_TIMED_BYTES", 4 * SMALL.layer_weights)

    def capture(run):
        with monkeypatch.context() as patch:
            for kind in (matrices.Matrix, matrices.Int8Matrix, matrices.Fp8Matrix):
                patch.setattr(kind, "__call__", lambda m, x, _: products.append((m, x)) or x)
            run()
        return replay(run)

    placement = replace(ADA, quantization=quantization, llm_ops=replay, capture=lambda: capture)
    assert time_token(placement, SMALL) == SMALL.layers / layers
    assert replay.replays > 1
    assert len({matrix.weight.data_ptr() for matrix, _ in products}) == 4 * layers
    assert {len(x.values) for _, x in products} == {1}


@pytest.mark.parametrize("fast", [False, True])
def test_fast_accumulation_can_be_switched(monkeypatch, fast):
    monkeypatch.setattr(matrices, "FP8_FAST_ACCUMULATION", fast)
    monkeypatch.setattr(torch, "_scaled_mm", lambda *_, use_fast_accum, out_dtype: use_fast_accum)
    matrix = matrices.Fp8Matrix.of(matrices.Matrix(torch.ones(16, 16)))
    assert matrix(Scaled.of(torch.ones(1, 16), FP8), ops).values is fast


@pytest.fixture
def card(monkeypatch):
    pytest.importorskip("triton")
    card = SimpleNamespace(capability=(8, 9))
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda: card.capability)
    monkeypatch.setattr("tts_engine.nn.placement._try_triton", lambda device: None)
    return card


@pytest.mark.parametrize(
    ("capability", "asked", "choices", "warns"),
    [
        ((9, 0), "auto", ["bf16"], False),
        ((12, 0), "bf16", ["bf16"], False),
        ((8, 9), "int8", ["int8", "fp8", "bf16"], False),
        ((8, 9), "fp8", ["fp8", "int8", "bf16"], False),
        ((8, 6), "int8", ["int8", "bf16"], False),
        ((8, 0), "fp8", ["int8", "bf16"], True),
        ((7, 5), "int8", ["fp16"], True),
    ],
)
def test_a_card_gets_the_nearest_precision_and_then_the_others(
    card, caplog, capability, asked, choices, warns
):
    card.capability = capability
    *fast, last = Placement.best(asked).llm_choices()
    assert [each.precision for each in fast] == choices
    assert last == last.plain
    assert (f"cannot run {asked}" in caplog.text) == warns


def test_without_a_compiler_snac_alone_still_runs(card, monkeypatch, caplog):
    def fail(device):
        raise ModelError("It needs a C compiler")

    monkeypatch.setattr("tts_engine.nn.placement._try_triton", fail)
    with pytest.raises(ModelError, match="C compiler"):
        Placement.best()
    placement = Placement.best(codec_only=True)
    assert (placement.device.type, placement.codec_ops) == ("cuda", plain_codec)
    assert placement.codec_path == "float32 with plain torch and CUDA graphs"
    assert "C compiler" in caplog.text
