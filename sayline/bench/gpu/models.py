"""Loads what a stage measures."""

import time
from dataclasses import replace

import torch

from sayline.app.engines.codec_llm import load_with_own_runner
from sayline.bench.gpu.task import StageFailed, Task
from sayline_core.fallbacks import Fallbacks
from tts_engine.models.orpheus.loader import Loaded
from tts_engine.models.orpheus.shapes import ORPHEUS_3B
from tts_engine.nn.llm.config import LlamaConfig
from tts_engine.nn.llm.weights import read_config


def config_of(task: Task) -> LlamaConfig:
    if task.spec.random_weights:
        return LlamaConfig.from_json(ORPHEUS_3B)
    return read_config(task.spec.sources()[0])


def load(task: Task, slots: int | None = None) -> Loaded:
    """Loads the model as a worker would, including the self-check."""
    began = time.monotonic()
    spec = replace(task.spec, max_streams=slots or task.spec.max_streams)
    loaded = load_with_own_runner(spec, Fallbacks())
    backend, pace = loaded.backend, loaded.pace
    task.record(
        setup=backend.setup,
        fallbacks=backend.fallbacks,
        load_s=round(time.monotonic() - began, 1),
        slots=backend.slots,
        memory_gb=round(backend.memory_bytes() / 1e9, 2),
        peak_allocated_gb=round(torch.cuda.max_memory_allocated() / 1e9, 2)
        if backend.on_gpu
        else None,
        pace={
            "alone_ms": round(pace.alone_s * 1000, 2),
            "stream_ms": round(pace.stream_s * 1000, 4),
            "streams": pace.streams,
        },
    )
    return loaded


def require_fast_path(loaded: Loaded) -> None:
    """Fails the stage after a fallback, since figures from a slower path would mislead."""
    if loaded.loader.failures:
        raise StageFailed("; ".join(loaded.loader.failures))
