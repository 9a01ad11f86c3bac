"""`sayline bench engine`: times run from the request to PCM in hand, through a real worker."""

import asyncio
import gc
import logging
import platform
import time
from argparse import Namespace
from collections.abc import AsyncIterator, Callable
from functools import partial
from importlib.util import find_spec

from sayline.app.engine_spec import EngineSpec
from sayline.app.engine_worker import supervised_worker
from sayline.bench.audience import Audience
from sayline.bench.figures import FIRST_PCM_LIMIT_MS, Figures, save, show, spread_ms
from sayline.bench.load import Listener, time_first_sound
from sayline.cli.output import check_writable, writing
from sayline.settings.options import Settings, UsageError
from sayline_core.errors import Unavailable
from tts_engine.client.worker_client import WorkerClient

logger = logging.getLogger(__name__)

_FEW_LOADS = (1, 2, 4, 8, 16, 32)
_MANY_LOADS = (1, 64, 96, 200, 300, 450, 600, 800)
# After the first load that fails, the gap below it is halved this many times.
_REFINEMENTS = 2
_FIRST_SOUND_TRIES = 20
_MIN_GAPLESS = 0.999
_PLOT_KINDS = (".png", ".svg", ".pdf")

Report = Callable[[Figures], object]


def main(settings: Settings, args: Namespace) -> None:
    spec = EngineSpec.of(settings, random_weights=args.random_weights)
    if args.plot:
        if args.plot.suffix.lower() not in _PLOT_KINDS:
            raise UsageError(f"--plot must end in one of {', '.join(_PLOT_KINDS)}.")
        if not find_spec("matplotlib"):
            raise UsageError("--plot needs the extra [bench].")
        check_writable(args.plot)
    report, baseline = partial(save, path=args.json), not args.no_baseline
    figures = bench_engine(spec, args.streams, args.seconds, baseline=baseline, report=report)
    if args.plot:
        from sayline.bench.plot import plot_first_sound

        with writing(args.plot):
            plot_first_sound(figures, args.plot)


def bench_engine(
    spec: EngineSpec, loads: list[int] | None, seconds: int, *, baseline: bool, report: Report
) -> Figures:
    """`report` is given the figures so far each time that there are more."""
    baseline &= spec.writes_snac and spec.runner == "torch"
    if baseline and not find_spec("transformers"):
        raise UsageError("The baseline needs the extra [bench]. Install it, or add --no-baseline.")
    gc.freeze()  # a pause to collect would count against the engine
    figures = asyncio.run(_measure(spec, loads, seconds, report))

    rows = {"Sayline": figures}
    if baseline:  # after the worker has gone, since it holds most of the memory
        from sayline.bench.baseline import bench_baseline

        try:
            rows["transformers"] = figures["baseline"] = bench_baseline(
                spec, figures["seats"], seconds
            )
        except Exception as error:  # the figures that have been measured are still worth having
            logger.exception("The baseline failed")
            figures["baseline"] = {"error": repr(error)}
        report(figures)
    print(f"\n{'One stream':<14}{'First PCM':<24}{'First sound':<24}Real-time streams")
    for name, row in rows.items():
        print(f"{name:<14}{_show_firsts(row)}{row['real_time_streams']}")
    return figures


async def _measure(
    spec: EngineSpec, loads: list[int] | None, seconds: int, report: Report
) -> Figures:
    async with supervised_worker(spec) as worker:
        await worker.ready()
        status = await worker.client.status()
        print(f"{status.engine}{' with random weights' * spec.random_weights} on {status.setup}")
        for fallback in status.fallbacks:
            print(f"NOT THE FAST PATH: {fallback}")
        device = status.setup.partition(";")[0]
        figures = {
            "engine": status.engine,
            "random_weights": spec.random_weights,
            "hardware": f"CPU ({platform.machine()})" if device == "CPU" else device,
            "setup": status.setup,
            "fallbacks": status.fallbacks,
            "max_memory_gb": spec.max_memory,
            "seats": status.max_concurrent,
            "seconds": seconds,
        }
        async for measured in _run_loads(worker.client, status.max_concurrent, loads, seconds):
            figures |= measured
            report(figures)
    return figures


async def _run_loads(
    client: WorkerClient, slots: int, loads: list[int] | None, seconds: int
) -> AsyncIterator[Figures]:
    usual = _MANY_LOADS if slots > _MANY_LOADS[1] else _FEW_LOADS
    ladder = loads or [*(load for load in usual if load < slots), slots]
    rows: list[Figures] = []
    with Audience(client.socket_path, max(ladder)) as audience:
        tries: list[Listener] = []
        ends_at = time.monotonic() + seconds
        while len(tries) < _FIRST_SOUND_TRIES and time.monotonic() < ends_at:
            tries.append(await time_first_sound(client))
        yield _firsts(tries) | _so_far(rows)

        print("\nTimes are p50 / p95 / p99.")
        print("Streams  Utterances  Gapless  Underruns  Refused    Memory  ", end="")
        print(f"{'First PCM':<24}{'First sound':<24}Cancel")
        while streams := next_load(ladder, rows, refinements=0 if loads else _REFINEMENTS):
            row = summarise(streams, await audience.listen(streams, seconds))
            rows.append(row)
            try:
                row["memory_gb"] = round((await client.status()).memory_bytes / 1e9, 2)
            except Unavailable:  # the loads before it are still worth having
                print(f"{streams:>7}  The worker died; its log is above.")
                row |= {"memory_gb": None, "real_time": False}
                yield _so_far(rows)
                return
            print(
                f"{streams:>7}{row['utterances']:>12}{row['gapless']:>9.1%}{row['underruns']:>11}"
                f"{row['refused']:>9}{row['memory_gb']:>7.1f} GB  "
                f"{_show_firsts(row)}{show(row['cancel_ms'])}",
                flush=True,
            )
            yield _so_far(rows)


def _so_far(rows: list[Figures]) -> Figures:
    return {
        "real_time_streams": max((row["streams"] for row in rows if row["real_time"]), default=0),
        "loads": sorted(rows, key=lambda row: row["streams"]),
    }


def _firsts(listeners: list[Listener]) -> Figures:
    return {
        "first_pcm_ms": spread_ms(each.first_pcm_s for each in listeners),
        "first_sound_ms": spread_ms(each.first_sound_s for each in listeners),
    }


def _show_firsts(row: Figures) -> str:
    return f"{show(row['first_pcm_ms']):<22}  {show(row['first_sound_ms']):<22}  "


def next_load(ladder: list[int], rows: list[Figures], refinements: int) -> int | None:
    """Raise the load until one fails, and then bisect between it and the last that passed."""
    held = max((row["streams"] for row in rows if row["real_time"]), default=0)
    failed = min((row["streams"] for row in rows if not row["real_time"]), default=None)
    if failed is None:
        return next((load for load in ladder if load > held), None)
    refined = sum(row["streams"] not in ladder for row in rows)
    middle = (held + failed) // 2
    return middle if middle > held and refined < refinements else None


def summarise(streams: int, listeners: list[Listener]) -> Figures:
    measured = [each for each in listeners if each.measured]
    gapless = sum(each.gapless for each in measured) / max(1, len(measured))
    firsts = _firsts(measured)
    first = firsts["first_pcm_ms"]
    return {
        "streams": streams,
        "utterances": len(measured),
        "gapless": gapless,
        "underruns": sum(each.underruns for each in measured),
        "refused": sum(each.refused for each in measured),
        **firsts,
        "cancel_ms": spread_ms(each.cancel_s for each in listeners),
        "real_time": bool(first and first["p95"] <= FIRST_PCM_LIMIT_MS and gapless >= _MIN_GAPLESS),
    }
