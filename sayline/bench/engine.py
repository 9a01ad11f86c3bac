"""`sayline bench engine`: times run from the request to PCM in hand, through a real worker."""

import asyncio
import gc
import logging
import platform
import time
from importlib.util import find_spec
from typing import Any

from sayline.bench.figures import show, spread_ms
from sayline.bench.load import Listener, run_load, time_first_audio
from sayline.engines import EngineSpec, cuda_gpu
from sayline.settings import UsageError
from sayline.worker import worker_command
from tts_engine.worker.process import supervise

logger = logging.getLogger(__name__)

_USUAL_LOADS = (1, 2, 4, 8, 32, 64, 96, 128, 160, 256)
_FIRST_AUDIO_TRIES = 20


def bench_engine(
    spec: EngineSpec, loads: list[int] | None, seconds: int, *, baseline: bool
) -> dict[str, Any]:
    engine = spec.choose()
    baseline &= engine == "orpheus"
    if baseline and not find_spec("transformers"):
        raise UsageError("The baseline needs the extra [bench]. Install it, or add --no-baseline.")
    hardware = (engine == "orpheus" and cuda_gpu()) or f"CPU ({platform.machine()})"
    print(f"{engine}{' with random weights' * spec.random_weights} on {hardware}")
    figures: dict[str, Any] = {
        "engine": engine,
        "random_weights": spec.random_weights,
        "hardware": hardware,
    }
    gc.freeze()  # a pause to collect would count against the engine
    figures |= asyncio.run(_measure(spec, loads, seconds))

    rows = {"Sayline": figures}
    if baseline:  # after the worker has gone, since it holds most of the memory
        from sayline.bench.baseline import bench_baseline

        tried = [load["streams"] for load in figures["loads"]]
        try:
            rows["transformers"] = figures["baseline"] = bench_baseline(spec, tried, seconds)
        except Exception as error:  # the figures that have been measured are still worth having
            logger.exception("The baseline failed")
            figures["baseline"] = {"error": repr(error)}
    print(f"\n{'':<14}{'First audio, one stream (p50 / p95 / p99)':<44}Real-time streams")
    for name, row in rows.items():
        print(f"{name:<14}{show(row['first_audio_ms']):<44}{row['real_time_streams']}")
    return figures


async def _measure(spec: EngineSpec, loads: list[int] | None, seconds: int) -> dict[str, Any]:
    async with supervise(worker_command(spec)) as worker:
        await worker.ready()
        seats = (await worker.client.status()).max_concurrent

        firsts: list[float] = []
        ends_at = time.monotonic() + seconds
        while len(firsts) < _FIRST_AUDIO_TRIES and time.monotonic() < ends_at:
            firsts.append(await time_first_audio(worker.client))

        print(f"\n{'Streams':>7}{'Utterances':>12}{'Underruns':>11}{'Refused':>9}  First audio")
        results = []
        for streams in loads or [*(load for load in _USUAL_LOADS if load < seats), seats]:
            row = summarise(streams, await run_load(worker.client, streams, seconds))
            results.append(row)
            print(
                f"{streams:>7}{row['utterances']:>12}{row['underruns']:>11}{row['refused']:>9}"
                f"  {show(row['first_audio_ms'])}"
            )
            if not row["real_time"]:
                break
    return {
        "seats": seats,
        "first_audio_ms": spread_ms(firsts),
        "real_time_streams": max((r["streams"] for r in results if r["real_time"]), default=0),
        "loads": results,
    }


def summarise(streams: int, listeners: list[Listener]) -> dict[str, Any]:
    underruns = sum(listener.underruns for listener in listeners)
    firsts = [each.first_audio_s for each in listeners if each.first_audio_s is not None]
    return {
        "streams": streams,
        "utterances": len(listeners),
        "underruns": underruns,
        "refused": sum(listener.refused for listener in listeners),
        "first_audio_ms": spread_ms(firsts),
        "real_time": not underruns and len(firsts) == len(listeners),
    }
