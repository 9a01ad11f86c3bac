"""The stage that profiles a step at several loads, and times a cloned voice's prompt."""

import math
import time
from dataclasses import replace

import numpy as np

from sayline.bench.figures import Figures
from sayline.bench.gpu.models import load, require_fast_path
from sayline.bench.gpu.task import Task
from sayline.bench.gpu.timing import decode_ms
from sayline.bench.profile import profile_step
from tts_engine.interface import MAX_REFERENCE_S
from tts_engine.models.orpheus.checks.self_check import distinct_prompts
from tts_engine.models.orpheus.checks.trial import FRAME_S, fixed_request, generate
from tts_engine.models.orpheus.family import LAYOUT
from tts_engine.models.orpheus.loader import Loaded

_STREAMS = (1, 64, 256, 400, 512, 800)
# The time that filling and profiling the largest batch may take.
_PROFILE_S = 12
# SNAC gives its first PCM with this frame.
_FIRST_PCM_FRAMES = 3


def run(task: Task) -> None:
    loaded = load(task)
    require_fast_path(loaded)
    if loaded.backend.voices.cloners:
        task.record(three_frames_ms=_time_prompts(loaded))
    steps: list[Figures] = []
    for streams in sorted({min(each, loaded.backend.slots) for each in _STREAMS}):
        if steps and task.seconds_left < _PROFILE_S:
            task.record(note=f"there was no time for {streams} streams or more")
            return
        step = profile_step(loaded.backend, streams)
        step["busy_ms"] = sum(step["kernels_ms"].values())
        step["snac_ms"] = decode_ms(loaded.codec.decoder, streams)
        steps.append(step)
        task.record(steps=steps)


def _time_prompts(loaded: Loaded) -> dict[str, float]:
    """A cloned voice's later sentences find the pages of its recording in the cache."""
    family = loaded.loader.family
    shape = (math.ceil(MAX_REFERENCE_S / FRAME_S), LAYOUT.frame_size)
    codes = np.random.default_rng(0).integers(LAYOUT.codebook_size, size=shape)
    recording = LAYOUT.token_ids(codes.tolist())
    cases = {"named voice": [], "cloned, first sentence": recording, "cloned, next": recording}
    prompts, times = distinct_prompts(loaded.loader.encode, family, len(cases)), {}
    for (name, before), prompt in zip(cases.items(), prompts, strict=True):
        request = fixed_request(family, [*before, *prompt], _FIRST_PCM_FRAMES, seed=0)
        began = time.perf_counter()
        generate(loaded.runner, [replace(request, shared_tokens=len(before))])
        times[name] = round((time.perf_counter() - began) * 1000, 1)
    return times
