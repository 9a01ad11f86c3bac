"""The stage that must pass before a precision is timed: the self-check, and then much more.

Random weights hardly attend to their context, so their tokens show only gross faults. The checks
that compare numbers, or demand the very same tokens, are as strict on them as on real weights.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
import torch
from torch import Tensor

from sayline.bench.gpu.attention import attention_inputs
from sayline.bench.gpu.models import load, require_fast_path
from sayline.bench.gpu.task import StageFailed, Task
from tts_engine.models.orpheus.checks import self_check
from tts_engine.models.orpheus.checks.trial import Frames, fixed_request, generate
from tts_engine.models.orpheus.family import LAYOUT
from tts_engine.models.orpheus.loader import Loaded
from tts_engine.nn.graphs import batch_sizes
from tts_engine.nn.llm import ops as plain_ops
from tts_engine.nn.llm.cache import pages_for
from tts_engine.nn.llm.frames import PROMPT_TOKENS
from tts_engine.nn.llm.model import Llama, read_whole
from tts_engine.nn.llm.runner import TorchRunner
from tts_engine.nn.llm.scaled import FP8
from tts_engine.runners.interface import TokenRequest

# Context lengths: either side of a page's end, a typical sentence, a long one, and the maximum.
_CONTEXTS = (1, 64, 65, 320, 1500, 7100)
# Limits for a relative error. FP8's own rounding is about 3% of attention's result, and comes to
# 12% over 28 layers. A wrong page or a wrong row gives about 100%.
_MAX_ATTENTION_ERROR = {False: 0.03, True: 0.1}
_MAX_HIDDEN_ERROR = {False: 0.1, True: 0.35}
_SEQUENCES = 8
_EVICTION_ROWS, _EVICTION_FRAMES = 4, 24

# A measured value, and its upper limit.
Finding = tuple[float, float]


def run(task: Task) -> None:
    loaded = load(task)
    require_fast_path(loaded)
    checks: dict[str, dict[str, float | bool]] = {}
    for name, check in CHECKS.items():
        began = time.monotonic()
        value, limit = check(loaded)
        checks[name] = {"value": value, "limit": limit, "passed": value <= limit}
        print(f"{name}: {value:.4g}, of at most {limit:g} ({time.monotonic() - began:.0f} s)")
        task.record(checks=checks)
    if failed := [name for name, result in checks.items() if not result["passed"]]:
        raise StageFailed(f"over the limit: {'; '.join(failed)}")


def attention_error(loaded: Loaded) -> Finding:
    placement, config = loaded.placement, loaded.checkpoint.config
    queries, cache, places = attention_inputs(config, placement, _CONTEXTS)
    expected = plain_ops.attend(queries.float(), cache.float(), places)
    errors = map(_error, placement.llm_ops.attend(queries, cache, places), expected)
    return _worst(list(errors)), _MAX_ATTENTION_ERROR[cache.dtype == FP8]


def kernel_error(loaded: Loaded) -> Finding:
    """The number of rows decides which kernels cuBLAS and the int8 product choose."""
    model, prompts, errors = loaded.runner.model, _prompts(loaded, _SEQUENCES), []
    for rows in _all_sizes(loaded.runner):
        lengths = _spread(rows, min(rows, _SEQUENCES))
        sequences = [list(islice(cycle(prompts[row]), each)) for row, each in enumerate(lengths)]
        fast, plain = (
            torch.cat(list(read_whole(model.weights, ops, sequences)))
            for ops in (model.ops, plain_ops)
        )
        errors.append(_error(fast, plain))
    return _worst(errors), _MAX_HIDDEN_ERROR[model.weights.matrix_dtype == FP8]


def graphs_that_differ(loaded: Loaded) -> Finding:
    """The same kernels, launched one by one on the same padded rows, must pick the same tokens."""
    runner, slots = loaded.runner, loaded.runner.batch_size
    eager = TorchRunner(runner.model, LAYOUT, slots, _padding if loaded.placement.graphed else None)
    chance, ids, differing = np.random.default_rng(0), LAYOUT.ids_at(0), 0
    for rows in _all_sizes(runner):
        # The first pass has a row for each prompt token, and the others one for each request.
        count = rows if rows in batch_sizes(slots) else max(1, rows - PROMPT_TOKENS)
        prompts = [chance.integers(ids.start, ids.stop, n).tolist() for n in _spread(rows, count)]
        requests = _requests(loaded, prompts, frames=2)
        if _step_together(runner, requests) != _step_together(eager, requests):
            print(f"The graphs differ from eager launches at {rows} rows")
            differing += 1
    return differing, 0


def long_context_shortfall(loaded: Loaded) -> Finding:
    """The prompts are the model's own turns over and over, as a cloned voice's would be."""
    runner, frames = loaded.runner, self_check.STRETCH_FRAMES
    prompt, *others = _prompts(loaded, 1 + min(_SEQUENCES, runner.batch_size))
    turns: list[int] = []
    for request, made in generate(runner, _requests(loaded, others, 2 * frames)).items():
        turns += [*request.prompt, *LAYOUT.token_ids(made), LAYOUT.stop_id]
    spoken: self_check.Spoken = {}
    # A CPU is slow to read the longest prompt, and has no custom kernel for it to test.
    for context in _CONTEXTS[-2:] if loaded.backend.on_gpu else _CONTEXTS[-2:-1]:
        before = min(context, runner.context) - len(prompt) - frames * LAYOUT.frame_size
        long_prompt = [*islice(cycle(turns), before), *prompt]
        spoken |= generate(runner, _requests(loaded, [long_prompt], frames))
    return _shortfall(loaded, spoken)


def eviction_shortfall(loaded: Loaded) -> Finding:
    """The first frames take every page, so the oldest request can grow only by evicting others."""
    model, prompts = loaded.runner.model, _prompts(loaded, _EVICTION_ROWS)
    pages = sum(pages_for(len(prompt) + LAYOUT.frame_size) for prompt in prompts)
    cramped = Llama(
        model.weights, model.ops, slots=len(prompts), pages=pages, context=model.cache.context
    )
    for layer in cramped.cache.layers:
        layer.fill_(torch.nan)
    requests = [
        replace(each, likely_frames=0) for each in _requests(loaded, prompts, _EVICTION_FRAMES)
    ]
    return _shortfall(loaded, generate(TorchRunner(cramped, LAYOUT, len(prompts), None), requests))


def rows_that_do_not_repeat(loaded: Loaded) -> Finding:
    """A race in a kernel shows as a full batch that comes out differently the second time."""
    requests = _requests(loaded, _prompts(loaded, loaded.runner.batch_size), frames=4)
    first, second = (list(generate(loaded.runner, requests).values()) for _ in range(2))
    audio, again = (self_check.decode(loaded.codec.decoder, first) for _ in range(2))
    differing = np.not_equal(first, second).any(axis=(1, 2)) | (audio != again).any(axis=1)
    return int(differing.sum()), 0


def codec_error(loaded: Loaded) -> Finding:
    slots, (decoder, placement) = loaded.runner.batch_size, loaded.codec
    # Random codes are foreign to a trained codec, which the self-check has tried on real ones.
    frames = 2 * self_check.LEAD_IN_FRAMES
    speech = generate(loaded.runner, _requests(loaded, _prompts(loaded, slots), frames))
    codes = self_check.distinct_codes(speech.values(), slots)
    sizes = batch_sizes(slots)
    error = self_check.codec_error(decoder, loaded.loader.snac, placement, codes, sizes)
    return error, self_check.MAX_CODEC_ERROR


CHECKS: dict[str, Callable[[Loaded], Finding]] = {
    "attention's error, up to 7,100 tokens": attention_error,
    "the kernels' error, at every graph size": kernel_error,
    "graphs that differ from eager launches": graphs_that_differ,
    "shortfall at long contexts": long_context_shortfall,
    "shortfall after eviction": eviction_shortfall,
    "rows that do not repeat": rows_that_do_not_repeat,
    "SNAC's error, at every graph size": codec_error,
}


def _padding(run: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """A `Capture` that records nothing, and so only has the rows padded."""
    return run


def _all_sizes(runner: TorchRunner) -> list[int]:
    return sorted(
        {*batch_sizes(runner.batch_size), *batch_sizes(runner.batch_size + PROMPT_TOKENS)}
    )


def _spread(total: int, parts: int) -> list[int]:
    return [total // parts + (part < total % parts) for part in range(parts)]


def _prompts(loaded: Loaded, count: int) -> list[list[int]]:
    return self_check.distinct_prompts(loaded.loader.encode, loaded.loader.family, count)


def _requests(loaded: Loaded, prompts: Sequence[list[int]], frames: int) -> list[TokenRequest]:
    family = loaded.loader.family
    return [fixed_request(family, each, frames, seed) for seed, each in enumerate(prompts)]


def _step_together(runner: TorchRunner, requests: list[TokenRequest]) -> list[Frames]:
    """Steps a batch whose prompts are all read in the first step."""
    if not all(map(runner.add, requests)):
        raise StageFailed(f"the cache has no room for {len(requests)} requests")
    steps = [runner.step(requests) for _ in range(requests[0].max_frames + runner.pipelined)]
    for each in requests:
        runner.abort(each)
    return [[each for each in row if isinstance(each, list)] for row in zip(*steps, strict=True)]


def _shortfall(loaded: Loaded, spoken: self_check.Spoken) -> Finding:
    plain = self_check.unquantized(loaded.checkpoint, loaded.runner.model.weights, loaded.placement)
    return self_check.worst_shortfall(spoken, plain), self_check.MAX_SHORTFALL


def _error(got: Tensor, expected: Tensor) -> float:
    return float((got.float() - expected.float()).norm() / expected.float().norm())


def _worst(errors: list[float]) -> float:
    """Unlike `max`, this keeps a NaN."""
    return float(np.max(errors))
