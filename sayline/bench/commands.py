"""The `sayline bench` commands. Each imports its benchmark only when it is run."""

import argparse
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sayline.bench.calls import add_calls_benchmark
from sayline.bench.fleet import add_fleet_benchmark
from sayline.bench.options import count, save
from sayline.bench.stress import add_stress_benchmarks
from sayline.bench.turn import add_turn_benchmark
from sayline.command import add_command
from sayline.engines import EngineSpec, require_orpheus_packages
from sayline.output import check_writable, writing
from sayline.settings import ENGINE_OPTIONS, Settings, UsageError

_PLOT_KINDS = (".png", ".svg", ".pdf")
_BARGE_IN_PARTS = ("clips", "loss", "echo", "heard")


def add_benchmarks(commands: Any) -> None:
    benches = commands.add_parser("bench", help="measure").add_subparsers(
        required=True, metavar="BENCHMARK"
    )
    engine = add_command(
        benches, "engine", _engine, ENGINE_OPTIONS, "first audio and real-time streams"
    )
    profile = add_command(benches, "profile", _profile, ENGINE_OPTIONS, "where a step's time goes")
    for bench in (engine, profile):
        bench.add_argument(
            "--random-weights", action="store_true", help="Orpheus-3B's shapes, with no download"
        )
        bench.add_argument("--streams", metavar="N,N", help="the loads to try")
    engine.add_argument("--seconds", default="60", help="how long each load lasts (default: 60)")
    engine.add_argument("--no-baseline", action="store_true", help="leave out transformers")
    engine.add_argument("--plot", type=Path, metavar="FILE", help="draw first audio against load")

    precision = add_command(
        benches, "precision", _precision, ["model"], "what bf16 and FP8 cost in accuracy"
    )
    precision.add_argument("--tokens", default="256", help="in each of 8 texts (default: 256)")

    barge_in = add_command(benches, "barge-in", _barge_in, ["api_key"], "how soon the voice stops")
    barge_in.add_argument("clips", type=Path, help="a folder of recordings")
    barge_in.add_argument("--url", default="http://127.0.0.1:8000", help="a server on this machine")
    barge_in.add_argument(
        "--parts",
        default="clips",
        metavar="PART,PART",
        help=f"what to measure, of {', '.join(_BARGE_IN_PARTS)} (default: clips)",
    )
    barge_in.add_argument(
        "--calls", default="1", metavar="N", help="how many calls run at once (default: 1)"
    )
    barge_in.add_argument(
        "--text", type=Path, metavar="FILE", help="what the voice says, an utterance on each line"
    )

    barge_in.add_argument(
        "--via",
        default="webrtc",
        choices=("webrtc", "twilio", "telnyx", "plivo"),
        help="the line: WebRTC, or a simulated carrier (default: webrtc)",
    )

    for bench in (engine, profile, precision, barge_in):
        bench.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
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
    for path in filter(None, (args.json, args.plot)):
        check_writable(path)  # now, and not after ten minutes of measuring
    figures = bench_engine(spec, loads, seconds, baseline=not args.no_baseline)
    save(figures, args.json)
    if args.plot:
        from sayline.bench.plot import plot_first_audio

        with writing(args.plot):
            plot_first_audio(figures, args.plot)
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


def _barge_in(settings: Settings, args: argparse.Namespace) -> int:
    from sayline.bench.barge_in.run import bench_barge_in

    parts = {part.strip() for part in args.parts.split(",")}
    if not parts <= set(_BARGE_IN_PARTS):
        raise UsageError(f"Each of --parts must be one of {', '.join(_BARGE_IN_PARTS)}.")
    if args.json:
        check_writable(args.json)
    bench_barge_in(
        args.clips,
        args.url,
        settings.api_key,
        parts=parts,
        calls=count("--calls", args.calls),
        text=args.text,
        via=args.via,
        save=lambda figures: save(figures, args.json),
    )
    return 0


def _loads(text: str | None) -> list[int] | None:
    return sorted(count("Each of --streams", each) for each in text.split(",")) if text else None
