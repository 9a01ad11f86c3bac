"""A fast path that poisons, kills or hangs its process is given up for a fresh one."""

import asyncio
import sys
from dataclasses import replace

import pytest

from sayline_core.fallbacks import Fallbacks
from tests.support.llm import checkpoint, fast, make_loader, make_orpheus, short_self_check
from tests.support.speaking import speak_whole
from tts_engine.interface import SpeechRequest
from tts_engine.models.orpheus import loader
from tts_engine.worker.process import supervise

WORKER = """
import ctypes, os, signal, sys, threading
from pathlib import Path
from types import SimpleNamespace
import torch
from tests.support.llm import fast, make_orpheus
from sayline_core.fallbacks import Fallbacks
from tts_engine.models.orpheus.checks import attempts
from tts_engine.worker.process import run_worker

part, fault, model, codec, starts, socket = sys.argv[1:]
with open(starts, "a") as file:
    print(os.getpid(), file=file)

def illegal_access(*_, **__):
    raise RuntimeError("CUDA error: an illegal memory access was encountered")

def kernel(*_):
    if fault == "poison":  # as on a GPU, nothing works in this process from now on
        torch.empty = torch.zeros = torch.cuda.empty_cache = illegal_access
        illegal_access()
    if fault == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "hang":
        threading.Event().wait(100)
    ctypes.PyDLL(None).sleep(100)  # which keeps the GIL

fallbacks = Fallbacks.of_worker(Path(socket))
if fault.startswith("hang") and not fallbacks.failed:
    attempts.HUNG_AFTER_S, attempts._GIL_GRACE_S = 1, 1 if "GIL" in fault else 60
placement = fast({"gate": kernel}) if part == "The LLM" else fast(snac={"pair": kernel})
tiny = SimpleNamespace(model=model, codec=codec)
sys.exit(run_worker(lambda: make_orpheus(tiny, placement, 1, fallbacks=fallbacks), Path(socket)))
"""


@pytest.mark.parametrize(
    ("part", "fault", "reason"),
    [
        ("The LLM", "poison", "illegal memory access"),
        ("SNAC", "crash", "it crashed the worker"),
        ("The LLM", "hang", "it hung for 1 s"),
        ("The LLM", "hang with the GIL", "it crashed the worker"),
    ],
)
async def test_a_fresh_worker_takes_the_next_path(tiny, tmp_path, capfd, part, fault, reason):
    starts = tmp_path / "starts"
    arguments = [part, fault, str(tiny.model), str(tiny.codec), str(starts)]
    async with asyncio.timeout(90), supervise([sys.executable, "-c", WORKER, *arguments]) as worker:
        await worker.ready()
        status = await worker.client.status()
        assert await speak_whole(worker.client, SpeechRequest(), "Of course.")
    (fallback,) = status.fallbacks
    assert fallback.startswith(f"{part} in float32 with Triton kernels")
    assert reason in fallback
    assert f"{part.removeprefix('The ')}: float32 with plain torch" in status.setup
    assert status.setup.count("Triton") == 1
    assert len(starts.read_text().split()) == 2
    assert f"FALLING BACK TO A SLOWER PATH. {fallback}" in capfd.readouterr().err


def test_what_others_have_given_up_is_not_reported_as_a_path(tiny):
    fallbacks = Fallbacks()
    fallbacks.give_up("another engine", "it was too slow")
    assert make_orpheus(tiny, fallbacks=fallbacks).fallbacks == []


def test_auto_does_not_time_a_precision_that_has_failed(tiny, monkeypatch):
    placement, fallbacks, skipped = fast(quantizations=("int8", "fp8")), Fallbacks(), []
    fallbacks.give_up("The LLM in int8 with Triton kernels", "it crashed the worker")

    def choose(placement, config, skip):
        skipped.extend(skip)
        return replace(placement, quantization="fp8")

    monkeypatch.setattr(loader, "choose_precision", choose)
    loading, weights = make_loader(tiny, placement, 1, fallbacks=fallbacks), checkpoint(tiny.model)
    loading.choose_precision(weights.config)
    with short_self_check():
        loaded = loading.with_own_runner(weights)
    assert (skipped, loaded.placement.precision) == (["int8"], "fp8")
    assert ["int8" in each for each in loaded.backend.fallbacks] == [True]


def test_a_fault_while_timing_the_precisions_leaves_the_model_unquantised(tiny, monkeypatch):
    def choose(*_):
        raise RuntimeError("CUDA error: misaligned address")

    monkeypatch.setattr(loader, "choose_precision", choose)
    loading, weights = make_loader(tiny, fast(quantizations=("int8",)), 1), checkpoint(tiny.model)
    loading.choose_precision(weights.config)
    with short_self_check():
        loaded = loading.with_own_runner(weights)
    assert loaded.placement.quantization is None
    assert ["misaligned" in each for each in loaded.backend.fallbacks] == [True]
