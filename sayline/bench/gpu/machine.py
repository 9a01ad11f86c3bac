"""The first stage: the card, the versions, and the precisions that there are to try."""

import os
import platform
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version

import torch

from sayline.bench.gpu.models import config_of
from sayline.bench.gpu.task import StageFailed, Task
from tts_engine.nn.llm.config import LlamaConfig
from tts_engine.nn.placement import Placement
from tts_engine.nn.precision import needed_bytes

_PACKAGES = ("torch", "triton", "transformers", "snac", "numpy")
# A model with more weights than this in its layers would take hours on a CPU.
_MAX_CPU_WEIGHTS = 200_000_000
# The targets are for the first two.
_ORDER = ("fp8", "bf16", "int8")


def run(task: Task) -> None:
    versions = {"python": platform.python_version(), "cuda": torch.version.cuda}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    weights = "random weights" if task.spec.random_weights else task.spec.model
    task.record(weights=weights, versions=versions, cpu=platform.machine(), cores=os.cpu_count())

    placement, config = Placement.best(task.spec.precision, task.spec.max_bytes), config_of(task)
    task.record(device=placement.device_name)
    if placement.device.type == "cuda":
        free, total = torch.cuda.mem_get_info()
        task.record(
            capability=".".join(map(str, torch.cuda.get_device_capability())),
            memory_gb=round(total / 1e9, 1),
            free_gb=round(free / 1e9, 1),
        )
    elif config.layers * config.layer_weights > _MAX_CPU_WEIGHTS:
        raise StageFailed(
            "torch finds no GPU: see `sayline doctor`. Only a small --model can be run on a CPU"
        )
    asked = task.spec.precision != "auto"
    task.record(precisions=[placement.precision] if asked else precisions(placement, config))


def precisions(placement: Placement, config: LlamaConfig) -> list[str]:
    """The precisions that the card supports and has memory for, or else the smallest."""
    ways = [replace(placement, quantization=each) for each in (None, *placement.quantizations)]
    needs = {way.precision: needed_bytes(way, config) for way in ways}
    max_bytes = max(placement.free_bytes(), min(needs.values()))
    fitting = [name for name, need in needs.items() if need <= max_bytes]
    return [name for name in _ORDER if name in fitting] or fitting
