"""The stage that times the kernels' settings, one change at a time from those that are shipped.

Each part runs by itself on random inputs, so no trial needs the model to be loaded again. On a CPU
the settings have no effect.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import zip_longest
from typing import NamedTuple

import torch
from torch import Tensor

from sayline.bench.figures import Figures
from sayline.bench.gpu.attention import attention_inputs
from sayline.bench.gpu.models import config_of
from sayline.bench.gpu.task import StageFailed, Task
from sayline.bench.gpu.timing import decode_ms, graph_ms
from sayline_core.hub import first_line
from tts_engine.models.orpheus.checks.attempts import release_memory
from tts_engine.nn.llm.config import LlamaConfig
from tts_engine.nn.llm.scaled import Scaled
from tts_engine.nn.llm.weights import random_checkpoint
from tts_engine.nn.placement import Placement
from tts_engine.nn.snac.decoder import StreamingDecoder
from tts_engine.nn.snac.weights import load_snac, random_snac

_CROWD = 400
_CONTEXT = 320
# This many of Orpheus's layers are several times the L2 cache of any card.
_LAYERS = 4
# The time that compiling and timing one trial may take.
_TRIAL_S = 12

_MATRICES, _ATTENTION, _SNAC = (
    f"tts_engine.nn.{each}" for each in ("llm.matrices", "llm.kernels", "snac.kernels")
)
_ATTENTION_SETTINGS = {"ATTENTION_WARPS": (2, 8), "ATTENTION_STAGES": (3, 7)}
_SNAC_SETTINGS = {"TILE_SAMPLES": (4, 16), "TILE_LANES": (256, 1024), "WARPS": (8,)}


class Trial(NamedTuple):
    part: str
    # Gives milliseconds for a number of rows.
    measure: Callable[[int], float]
    # The module, the name of its constant, and the value to try.
    setting: tuple[str, str, object] | None = None


def run(task: Task) -> None:
    if not find_spec("triton"):
        task.record(note="not measured, as there are no kernels without Triton")
        return
    sizes = sorted({1, min(_CROWD, task.spec.max_streams or _CROWD)})
    trials, rows = _trials(task), list[Figures]()
    for done, trial in enumerate(trials):
        if rows and task.seconds_left < _TRIAL_S:
            task.record(note=f"there was no time for the last {len(trials) - done} trials")
            return
        change = "{1} = {2}".format(*trial.setting) if trial.setting else "as shipped"
        rows.append({"part": trial.part, "setting": change})
        with _changed(trial.setting):
            try:
                rows[-1]["ms"] = {size: round(trial.measure(size), 3) for size in sizes}
            except Exception as error:  # a setting may ask for more shared memory than there is
                if not trial.setting:
                    raise StageFailed(f"{trial.part}: {first_line(error)}") from error
                rows[-1]["error"] = first_line(error)
        task.record(trials=rows)
        release_memory()


def _trials(task: Task) -> list[Trial]:
    """What needs no compiling comes first, and the parts then take turns, in case time runs out."""
    config, best = config_of(task), Placement.best(max_bytes=task.spec.max_bytes)
    snac = random_snac() if task.spec.random_weights else load_snac(task.spec.sources()[1])

    def snac_ms(placement: Placement, rows: int) -> float:
        return decode_ms(StreamingDecoder(snac, rows, rows, placement), rows)

    shipped, attention = [], []
    for quantization in (*reversed(best.quantizations), None):
        placement = replace(best, quantization=quantization)
        name = placement.precision
        shipped.append(Trial(f"matrices in {name}", partial(_matrices_ms, config, placement)))
        if quantization == "fp8":
            other = not import_module(_MATRICES).FP8_FAST_ACCUMULATION
            shipped.append(
                shipped[-1]._replace(setting=(_MATRICES, "FP8_FAST_ACCUMULATION", other))
            )
        if quantization != "int8":  # whose cache has 16 bits
            shipped.append(Trial(f"attention in {name}", partial(_attention_ms, config, placement)))
            attention += _variants(shipped[-1], _ATTENTION, _ATTENTION_SETTINGS)
    shipped.append(Trial("SNAC", partial(snac_ms, best)))
    codec = _variants(shipped[-1], _SNAC, _SNAC_SETTINGS)
    codec.append(
        Trial("SNAC in float32", partial(snac_ms, replace(best, codec_dtype=torch.float32)))
    )
    return shipped + [each for pair in zip_longest(attention, codec) for each in pair if each]


def _variants(trial: Trial, module: str, settings: Mapping[str, tuple[int, ...]]) -> list[Trial]:
    return [
        trial._replace(setting=(module, name, value))
        for name, values in settings.items()
        for value in values
    ]


@contextmanager
def _changed(setting: tuple[str, str, object] | None) -> Iterator[None]:
    if not setting:
        yield
        return
    module, (_, name, value) = import_module(setting[0]), setting
    shipped = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, shipped)


def _matrices_ms(config: LlamaConfig, placement: Placement, rows: int) -> float:
    """Times the matrix products for one token of each row, through all the layers."""
    few = replace(config, layers=min(_LAYERS, config.layers), vocab_size=1)
    weights = random_checkpoint(few, placement.device, placement.dtype).load(placement.quantization)
    matrices = [matrix for layer in weights.layers for matrix in layer.matrices]
    exact = (torch.randn(rows, each.weight.shape[1], device=placement.device) for each in matrices)
    inputs = [Scaled.of(each, weights.matrix_dtype) for each in exact]

    def multiply() -> Tensor:
        products = [each(x, placement.llm_ops) for each, x in zip(matrices, inputs, strict=True)]
        return products[-1].values

    return graph_ms(placement, multiply) * config.layers / few.layers


def _attention_ms(config: LlamaConfig, placement: Placement, rows: int) -> float:
    """Times attention for one token of each row, through layers that share one cache."""
    inputs = attention_inputs(config, placement, [_CONTEXT] * rows)

    def attend() -> Tensor:
        results = [placement.llm_ops.attend(*inputs) for _ in range(config.layers)]
        return results[-1]

    return graph_ms(placement, attend)
