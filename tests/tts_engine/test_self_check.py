"""A fast path that is wrong on this device must be found at start-up, and not be used."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from tests.support.llm import CPU, make_orpheus
from tests.support.replay import Replay
from tts_engine.engine import Engine
from tts_engine.interface import ModelError, SpeechRequest
from tts_engine.llm import ops as llm_ops
from tts_engine.llm.scaled import FP8
from tts_engine.placement import Placement
from tts_engine.snac import ops as snac_ops
from tts_engine.whole import speak_whole


def kernels(plain, **faults):
    return SimpleNamespace(**vars(plain) | faults)


def fast(llm=None, snac=None, **changes):
    llm, snac = kernels(llm_ops, **llm or {}), kernels(snac_ops, **snac or {})
    return replace(CPU, llm_ops=llm, codec_ops=snac, **changes)


def attend_to_the_first_page(queries, cache, places):
    return llm_ops.attend(queries, cache, places._replace(positions=places.positions.clamp(max=63)))


def attend_wrongly_in_fp8(queries, cache, places):
    return llm_ops.attend(-queries if cache.dtype == FP8 else queries, cache, places)


def mix_up_seats(queries, cache, places):
    """Right for one stream alone."""
    result = llm_ops.attend(queries, cache, places)
    return result.flip(0) if len(places.seats.unique()) > 1 else result


def ignore_the_draws(logits, seen, settings, draws):
    return llm_ops.sample(logits, seen, settings, draws * 0)


def fail_to_compile(*_):
    raise RuntimeError("ptxas fatal: unsupported target\nand pages of assembly")


def forget(x, memory, cursor, snake):
    return snac_ops.pair(x, memory._replace(kept=torch.zeros_like(memory.kept)), cursor, snake)


def overflow(*args):
    return snac_ops.add_noise(*args) * torch.inf


def samples_spoken(backend):
    async def speak():
        async with Engine(backend).running() as engine:
            return await speak_whole(engine, SpeechRequest(), "Of course.")

    return sum(len(chunk.pcm) for chunk in asyncio.run(speak()))


def test_a_sound_fast_path_is_kept(tiny, caplog):
    llm, snac = Replay(llm_ops), Replay(snac_ops)
    captures = iter([snac, llm])
    placement = Placement(CPU.device, CPU.dtype, "fp8", llm, torch.float16, snac, captures.__next__)
    backend = make_orpheus(tiny, placement)
    assert (backend.fallbacks, caplog.records) == ([], [])
    assert backend.setup == (
        "CPU; LLM: fp8 with Triton kernels and CUDA graphs; "
        "SNAC: fp16 with Triton kernels and CUDA graphs"
    )
    assert samples_spoken(backend) == tiny.sentence("Of course")["samples"]


PLAIN_LLM, PLAIN_SNAC = "LLM: float32 with plain torch", "SNAC: float32 with plain torch"
FAULTS = {
    "paging": (fast({"attend": attend_to_the_first_page}), "nats below", PLAIN_LLM),
    "fp8": (
        fast({"attend": attend_wrongly_in_fp8}, quantization="fp8"),
        "The LLM in fp8 with",
        "LLM: float32 with Triton",
    ),
    "batching": (fast({"attend": mix_up_seats}), "nats below", PLAIN_LLM),
    "sampler": (fast({"sample": ignore_the_draws}), "its sampler picks", PLAIN_LLM),
    "compiler": (fast({"gate": fail_to_compile}), "unsupported target", PLAIN_LLM),
    "seams": (fast(snac={"pair": forget}), "off plain torch's", PLAIN_SNAC),
    "overflow": (fast(snac={"add_noise": overflow}), "off plain torch's", PLAIN_SNAC),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_one_is_given_up_loudly_for_the_next_best(tiny, caplog, fault):
    placement, reason, used = FAULTS[fault]
    backend = make_orpheus(tiny, placement)
    (fallback,) = backend.fallbacks
    assert reason in fallback
    assert "\n" not in fallback
    assert used in backend.setup
    assert [record.levelname for record in caplog.records] == ["ERROR"]
    assert f"FALLING BACK TO A SLOWER PATH. {fallback}" in caplog.text
    assert samples_spoken(backend) == tiny.sentence("Of course")["samples"]


def test_running_out_of_memory_is_not_blamed_on_the_fast_path(tiny):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    with pytest.raises(ModelError, match=r"ran out of memory .* lower --max-streams"):
        make_orpheus(tiny, fast({"gate": exhausted}))


@pytest.mark.parametrize(
    ("capability", "asked", "given", "warns"),
    [
        ((9, 0), "auto", "fp8", False),
        ((8, 9), "fp8", "fp8", False),
        ((9, 0), "bf16", "bf16", False),
        ((8, 6), "auto", "bf16", False),
        ((8, 0), "fp8", "bf16", True),
        ((7, 5), "auto", "fp16", True),
    ],
)
def test_each_card_gets_the_precision_that_it_has(
    monkeypatch, caplog, capability, asked, given, warns
):
    pytest.importorskip("triton")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda: capability)
    monkeypatch.setattr("tts_engine.placement._try_triton", lambda device: None)
    assert (Placement.best(asked).precision, bool(caplog.records)) == (given, warns)
