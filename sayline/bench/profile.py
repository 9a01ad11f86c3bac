"""`sayline bench profile`: where a step's time goes, kernel by kernel."""

import time
from argparse import Namespace
from collections.abc import Callable

import torch
from torch.profiler import ProfilerActivity, profile

from sayline.app.engine_spec import EngineSpec
from sayline.bench.figures import Figures, save
from sayline.bench.load import MAX_S, utterance_of
from sayline.settings.options import Settings, UsageError
from tts_engine.engine.backend import Backend, Job
from tts_engine.models.orpheus.checks.trial import USUAL_CONTEXT_FRAMES
from tts_engine.text import Piece

_STEPS = 3
_PARTS_SHOWN = 12


def main(settings: Settings, args: Namespace) -> None:
    """Profiles the model in this process, with no scheduler and no sockets."""
    spec = EngineSpec.of(settings, random_weights=args.random_weights)
    if not spec.writes_snac or spec.runner != "torch":
        raise UsageError("Only Orpheus and Maya1 on --runner torch can be profiled.")
    backend = spec.load()
    print(f"{backend.name} on {backend.setup}")
    sizes = sorted({min(streams, backend.batch_size) for streams in args.streams or (1, 64, 300)})
    steps = [profile_step(backend, size) for size in sizes]
    save({"setup": backend.setup, "steps": steps}, args.json)


def profile_step(backend: Backend, streams: int) -> Figures:
    """On a GPU the streams are in mid-sentence. Any that has stopped by then is left out."""
    text, sampling = utterance_of(MAX_S)
    wanted = (Job(Piece(text, 0), backend.voices.names[0], sampling) for _ in range(streams))
    jobs = [job for job in wanted if backend.start(job)]

    def step(batch: list[Job]) -> set[Job]:
        """Returns the jobs that have made progress."""
        progress = backend.step(batch)
        for each in progress:
            if each.done:
                jobs.remove(each.job)
        if not jobs:
            raise UsageError("The model stopped too soon. Use --random-weights.")
        return {each.job for each in progress}

    def step_ms(steps: int) -> float:
        began = time.perf_counter()
        for _ in range(steps):
            step(jobs)
        return (time.perf_counter() - began) / steps * 1000

    # Prompts are read over many steps, so a stream is held at its first frame until all have one.
    waiting = list(jobs)
    while waiting:
        moved = step(waiting)
        waiting = [job for job in waiting if job not in moved]
    on_gpu = torch.cuda.is_available()
    step_ms(USUAL_CONTEXT_FRAMES if on_gpu else 1)
    wall_ms, parts = step_ms(_STEPS), _parts_ms(lambda: step_ms(_STEPS), on_gpu=on_gpu)
    for job in jobs:
        backend.release(job)

    print(f"\nBatch of {len(jobs)}: {wall_ms:.1f} ms a step, {sum(parts.values()):.1f} in kernels")
    for name, ms in list(parts.items())[:_PARTS_SHOWN]:
        print(f"{ms:>10.2f}  {name[:86]}", flush=True)
    return {"streams": len(jobs), "step_ms": wall_ms, "kernels_ms": parts}


def _parts_ms(run: Callable[[], object], *, on_gpu: bool) -> dict[str, float]:
    """Each kernel's time in a step, the slowest first."""
    with profile(activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU]) as trace:
        run()
    micros = {
        event.key: event.self_device_time_total if on_gpu else event.self_cpu_time_total
        for event in trace.key_averages()
        if (event.device_type.name == "CUDA") == on_gpu
    }
    ranked = sorted(micros, key=micros.__getitem__, reverse=True)
    return {name: micros[name] / _STEPS / 1000 for name in ranked}
