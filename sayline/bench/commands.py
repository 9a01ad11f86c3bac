"""The `sayline bench` commands. Each imports its benchmark only when it is run."""

import argparse
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sayline.app.engine_spec import EngineSpec
from sayline.app.engines.packages import require_orpheus_packages
from sayline.bench.barge_in import add_barge_in_benchmark
from sayline.bench.calls import add_calls_benchmark
from sayline.bench.fleet import add_fleet_benchmark
from sayline.bench.gpu import add_gpu_benchmark
from sayline.bench.options import add_benchmark, count, save
from sayline.bench.stress import add_stress_benchmarks
from sayline.bench.turn import add_turn_benchmark
from sayline.cli.output import check_writable, writing
from sayline.settings.options import ENGINE_OPTIONS, Settings, UsageError

_PLOT_KINDS = (".png", ".svg", ".pdf")


def add_benchmarks(benches: Any) -> None:
    engine = add_benchmark(
        benches, "engine", _engine, ENGINE_OPTIONS, "first sound and real-time streams"
    )
    profile = add_benchmark(
        benches, "profile", _profile, ENGINE_OPTIONS, "where a step's time goes"
    )
    for bench in (engine, profile):
        bench.add_argument(
            "--random-weights", action="store_true", help="Orpheus-3B's shapes, with no download"
        )
        bench.add_argument("--streams", metavar="N,N", help="the loads to try")
    engine.add_argument("--seconds", default="60", help="how long each load lasts (default: 60)")
    engine.add_argument("--no-baseline", action="store_true", help="leave out transformers")
    engine.add_argument("--plot", type=Path, metavar="FILE", help="draw first sound against load")

    precision = add_benchmark(
        benches, "precision", _precision, ["model"], "what each precision costs in accuracy"
    )
    precision.add_argument("--tokens", default="256", help="in each of 8 texts (default: 256)")

    add_gpu_benchmark(benches)
    add_barge_in_benchmark(benches)
    add_calls_benchmark(benches)
    add_turn_benchmark(benches)
    add_fleet_benchmark(benches)
    add_stress_benchmarks(benches)


def _engine(settings: Settings, args: argparse.Namespace) -> int:
    from sayline.bench.engine import bench_engine

    loads, seconds = _loads(args.streams), count("--seconds", args.seconds)
    spec = EngineSpec.of(settings, random_weights=args.random_weights)
    if args.plot and args.plot.suffix.lower() not in _PLOT_KINDS:
        raise UsageError(f"--plot must end in one of {', '.join(_PLOT_KINDS)}.")
    if args.plot and not find_spec("matplotlib"):
        raise UsageError("--plot needs the extra [bench].")
    if args.plot:
        check_writable(args.plot)
    report = partial(save, path=args.json)
    figures = bench_engine(spec, loads, seconds, baseline=not args.no_baseline, report=report)
    if args.plot:
        from sayline.bench.plot import plot_first_sound

        with writing(args.plot):
            plot_first_sound(figures, args.plot)
    return 0


def _profile(settings: Settings, args: argparse.Namespace) -> int:
    spec, loads = EngineSpec.of(settings, random_weights=args.random_weights), _loads(args.streams)
    require_orpheus_packages()
    from sayline.bench.profile import bench_profile

    return save(bench_profile(spec, loads), args.json)


def _precision(settings: Settings, args: argparse.Namespace) -> int:
    tokens = count("--tokens", args.tokens)
    require_orpheus_packages()
    from sayline.bench.precision import bench_precision

    return save(bench_precision(EngineSpec(model=settings.model), tokens), args.json)


def _loads(text: str | None) -> list[int] | None:
    return sorted(count("Each of --streams", each) for each in text.split(",")) if text else None
