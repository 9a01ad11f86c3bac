"""Slots and pages, over modelled cards. Their paces are estimates from their bandwidths."""

import logging

import pytest
import torch

from sayline.app.engine_spec import EngineSpec
from sayline_core.errors import ModelError
from tests.support.llm import CPU, checkpoint, fast, make_loader, short_self_check
from tts_engine.models.orpheus import loader
from tts_engine.models.orpheus.backend import OrpheusBackend, longest_context
from tts_engine.models.orpheus.checks.trial import Pace
from tts_engine.models.orpheus.family import ORPHEUS
from tts_engine.models.orpheus.shapes import ORPHEUS_3B
from tts_engine.models.orpheus.sizing import USUAL_PAGES, plan_cache, slots_for
from tts_engine.nn.llm.cache import page_bytes, pages_for
from tts_engine.nn.llm.config import LlamaConfig
from tts_engine.nn.llm.weights import input_dtype
from tts_engine.nn.placement import Placement

CONFIG = LlamaConfig.from_json(ORPHEUS_3B)
LONGEST = pages_for(longest_context(ORPHEUS))
# What CUDA, a desktop and Whisper hold of a card.
OTHERS_BYTES = 1.5e9


def free_beside_weights(card_gib, quantization):
    layers = CONFIG.layers * CONFIG.layer_weights * (1 if quantization else 2)
    return int(card_gib * 2**30 - OTHERS_BYTES - layers - CONFIG.vocab_size * CONFIG.width * 2)


def plan(card_gib, quantization, slots, pages_per_slot=USUAL_PAGES):
    """The slots, the pages, and the cache's gigabytes."""
    each_page = page_bytes(CONFIG, input_dtype(quantization, torch.bfloat16))
    free = free_beside_weights(card_gib, quantization)
    slots, pages = plan_cache(free, each_page, slots, LONGEST, pages_per_slot)
    return slots, pages, pages * each_page / 1e9


@pytest.mark.parametrize(
    ("card_gib", "quantization", "pace", "streams", "slots", "max_gb"),
    [
        pytest.param(80, "fp8", Pace(0.014, 0.0001), 543, 678, 27, id="H100, FP8"),
        pytest.param(80, None, Pace(0.020, 0.00016), 302, 377, 31, id="H100, bf16"),
        pytest.param(80, None, Pace(0.030, 0.00025), 154, 192, 18, id="A100"),
        pytest.param(24, "fp8", Pace(0.030, 0.00024), 160, 200, 9, id="RTX 4090"),
        pytest.param(22, "int8", Pace(0.050, 0.0008), 23, 28, 6, id="A10"),
        pytest.param(22, "fp8", Pace(0.085, 0.0), 0, 4, 2, id="L4"),
    ],
)
def test_a_card_gets_the_cache_that_its_pace_can_use(
    card_gib, quantization, pace, streams, slots, max_gb
):
    assert pace.streams == streams
    planned, pages, gigabytes = plan(card_gib, quantization, slots_for(pace.streams))
    assert planned == slots
    assert gigabytes <= max_gb
    assert pages >= slots * USUAL_PAGES + 8 * pages_for(2464)  # eight cloned voices of 30 s


def test_int8_fits_a_card_of_8_gb_with_fewer_slots_than_its_pace_could_use():
    slots, pages, gigabytes = plan(8, "int8", slots_for(Pace(0.055, 0.0005).streams))
    assert 16 <= slots < 27
    assert pages >= max(LONGEST, slots * USUAL_PAGES)
    assert free_beside_weights(8, "int8") - gigabytes * 1e9 > 1.5e9


def test_too_little_memory_says_what_to_do():
    with pytest.raises(ModelError, match=r"Only 0\.5 GB .* --engine piper"):
        plan(8, None, 4)


def test_slots_that_are_asked_for_are_given_as_memory_allows():
    assert plan(80, "fp8", 1500, 2 * USUAL_PAGES)[0] == 1500
    slots, pages, _ = plan(24, "fp8", 1500, 2 * USUAL_PAGES)
    assert 400 < slots <= pages // USUAL_PAGES


@pytest.fixture
def load(tiny, monkeypatch):
    """Loads the small model as if with graphs, on a device of the given pace."""

    def load(pace, slots=None, placement=None, **options):
        timed = []

        def measure(runner, *_):
            timed.append(runner.batch_size)
            return pace

        monkeypatch.setattr(loader, "measure_pace", measure)
        monkeypatch.setattr(loader, "CROWD", 3)
        monkeypatch.setattr(loader.sentence_check, "check_sentence", lambda *_: None)
        monkeypatch.setattr("tts_engine.models.orpheus.sizing.MAX_SLOTS", 9)
        loading = make_loader(tiny, placement or fast(capture=lambda: None), slots, **options)
        with short_self_check():
            return loading.with_own_runner(checkpoint(tiny.model)), timed

    return load


def test_a_small_runner_is_timed_first_and_the_log_offers_only_what_time_can_serve(load, caplog):
    caplog.set_level(logging.INFO, "tts_engine")
    loaded, timed = load(Pace(0.05, 0.008))
    assert (timed[0], timed[-1]) == (3, 7)
    assert loaded.backend.slots == loaded.backend.batch_size == 7
    assert loaded.runner.model.cache.pages == 7 * USUAL_PAGES + 4 * LONGEST
    assert "orpheus serves 3 at once" in caplog.text


@pytest.mark.parametrize(("options", "slots"), [({"slots": 8}, 8), ({"paced": False}, 9)])
def test_the_pace_does_not_limit_slots_that_are_asked_for(load, options, slots):
    loaded, timed = load(Pace(0.06, 0.03), **options)
    assert (loaded.backend.slots, timed) == (slots, [slots])


def test_a_step_takes_every_slot(load, monkeypatch):
    monkeypatch.setattr(loader, "longest_context", lambda family: 768)
    monkeypatch.setattr(Placement, "free_bytes", lambda self: 64 << 30)
    loaded, _ = load(Pace(0.01, 0.0), slots=600, placement=CPU)
    assert loaded.backend.batch_size == loaded.runner.batch_size == 600


@pytest.mark.parametrize(
    ("on_gpu", "step_s", "real_time"), [(True, 0.06, True), (True, 0.075, False), (False, 1, True)]
)
def test_a_gpu_that_cannot_keep_one_stream_in_real_time_says_so(
    load, monkeypatch, caplog, on_gpu, step_s, real_time
):
    monkeypatch.setattr(OrpheusBackend, "on_gpu", property(lambda _: on_gpu, lambda *_: None))
    monkeypatch.setattr(Placement, "device_name", "L4")
    backend = load(Pace(step_s, 0.0), 1, CPU)[0].backend
    assert backend.real_time is real_time
    monkeypatch.setattr("sayline.app.engines.orpheus.load", lambda *_: backend)
    EngineSpec("orpheus").load()
    assert len(backend.fallbacks) == len(caplog.records) == (not real_time)
    assert real_time or "L4 is too slow for orpheus in real time" in backend.fallbacks[0]
