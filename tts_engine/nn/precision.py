"""What `--precision auto` means on this card: the most accurate precision that is fast enough."""

import gc
import logging
import math
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from timeit import repeat

import torch
from torch import Tensor

from sayline_core.hub import first_line
from tts_engine.nn.llm.cache import page_bytes, pages_for
from tts_engine.nn.llm.config import LlamaConfig
from tts_engine.nn.llm.scaled import Scaled
from tts_engine.nn.llm.weights import input_dtype, random_checkpoint
from tts_engine.nn.placement import Placement

logger = logging.getLogger(__name__)

# Real time allows a token 12.2 ms. If the matrices take this long, the small kernels and SNAC bring
# one stream's step to about half of its frame, and the rest is there for other streams.
COMFORTABLE_TOKEN_S = 0.005
# A less accurate precision must save at least this share of the time to be worth its loss.
_MIN_SAVING = 0.15
# What must fit beside the weights: the graphs and libraries, and a cache for a dozen sentences.
_WORKING_BYTES = 2 << 30
_MIN_CACHE_TOKENS = 8192
# The timed layers hold this much, which is several times the L2 cache of any card.
_TIMED_BYTES = 512 << 20
# The first runs also bring an idle card's clocks up.
_TIMED_RUNS = 40


@dataclass(frozen=True)
class Cost:
    """What a model costs in one precision."""

    token_s: float  # the matrix products of all its layers, for one row
    needed_bytes: int


def choose_precision(
    placement: Placement, config: LlamaConfig, skip: Collection[str] = ()
) -> Placement:
    """Time each precision that the card has, but for those named in `skip`, and take the best."""
    if not placement.quantizations:
        return placement
    each_way = (replace(placement, quantization=each) for each in (None, *placement.quantizations))
    choices = {each.precision: each for each in each_way if each.precision not in skip}
    costs = {}
    for name, choice in choices.items():
        try:
            costs[name] = Cost(time_token(choice, config), needed_bytes(choice, config))
        except Exception as error:  # from the compiler, cuBLAS or the allocator
            logger.warning("%s cannot be timed, and is left out: %s", name, first_line(error))
        gc.collect()  # a graph holds its memory until it is collected
    # A fault that has spoilt the process's use of the GPU is raised here, and blamed on the timing.
    free_bytes = placement.free_bytes()
    if not costs:
        return placement
    chosen = decide(costs, free_bytes)
    logger.info(
        "The LLM runs in %s; --precision overrides that. With %.1f GB free, a token's matrix "
        "products should take at most %.1f ms: %s",
        chosen,
        free_bytes / 1e9,
        COMFORTABLE_TOKEN_S * 1000,
        ", ".join(
            f"{name} takes {cost.token_s * 1000:.2f} ms and needs {cost.needed_bytes / 1e9:.1f} GB"
            for name, cost in costs.items()
        ),
    )
    return choices[chosen]


def decide(costs: Mapping[str, Cost], free_bytes: int) -> str:
    """`costs` has the most accurate precision first.

    Accuracy is given up only for memory, or for a clear gain in speed on a card that needs it.
    """
    fitting = [name for name, cost in costs.items() if cost.needed_bytes <= free_bytes]
    if not fitting:
        return min(costs, key=lambda name: costs[name].needed_bytes)
    chosen, *others = fitting
    for other in others:
        token_s = costs[chosen].token_s
        if token_s > COMFORTABLE_TOKEN_S and costs[other].token_s <= token_s * (1 - _MIN_SAVING):
            chosen = other
    return chosen


def needed_bytes(placement: Placement, config: LlamaConfig) -> int:
    tables = config.vocab_size * config.width * (1 if config.tied else 2) * placement.dtype.itemsize
    each_page = page_bytes(config, input_dtype(placement.quantization, placement.dtype))
    cache = pages_for(_MIN_CACHE_TOKENS) * each_page
    return config.layers * _layer_bytes(placement, config) + tables + cache + _WORKING_BYTES


def time_token(placement: Placement, config: LlamaConfig) -> float:
    """Seconds for one row to pass every layer's matrices, from a few layers of random weights."""
    count = min(config.layers, math.ceil(_TIMED_BYTES / _layer_bytes(placement, config)))
    # The embedding is not timed, so it has a single row.
    few = replace(config, layers=count, vocab_size=1)
    weights = random_checkpoint(few, placement.device, placement.dtype).load(placement.quantization)
    matrices = [matrix for layer in weights.layers for matrix in layer.matrices]
    inputs = [
        Scaled.of(
            torch.ones(1, each.weight.shape[1], device=placement.device), weights.matrix_dtype
        )
        for each in matrices
    ]

    def multiply() -> Tensor:
        products = [each(x, placement.llm_ops) for each, x in zip(matrices, inputs, strict=True)]
        return products[-1].values

    capture = placement.capture()
    run = capture(multiply) if capture else multiply
    # The copy to the host waits for the device.
    times = repeat(lambda: run().cpu(), timer=time.perf_counter, repeat=_TIMED_RUNS, number=1)
    return min(times) * config.layers / count


def _layer_bytes(placement: Placement, config: LlamaConfig) -> int:
    return config.layer_weights * (1 if placement.quantization else placement.dtype.itemsize)
