"""The command line. Each command imports what it needs, so none pays for another's libraries."""

import argparse
import asyncio
import json
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sayline.engines import EngineSpec, require_orpheus_packages
from sayline.logs import start_logging
from sayline.output import check_writable, writing
from sayline.settings import (
    ENGINE_OPTIONS,
    OPTIONS,
    Settings,
    UsageError,
    add_options,
    load_settings,
    whole_number,
)
from tts_engine.interface import ModelError, Sampling, SpeechError, SpeechRequest

Command = Callable[[Settings, argparse.Namespace], int]

_PLOT_KINDS = (".png", ".svg", ".pdf")


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    start_logging()
    run: Command = args.run
    try:
        return run(load_settings(vars(args), os.environ), args)
    except (UsageError, ModelError, SpeechError) as error:
        print(f"sayline: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("sayline", description="A realtime voice-agent media server.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        group: Any, name: str, run: Command, options: Sequence[str], help: str
    ) -> argparse.ArgumentParser:
        # Without abbreviations, so that a new option can never break a script.
        command: argparse.ArgumentParser = group.add_parser(
            name, help=help, description=help, allow_abbrev=False
        )
        command.set_defaults(run=run)
        add_options(command, options)
        return command

    add(commands, "serve", _serve, list(OPTIONS), "take calls, and serve the demo page")

    say = add(commands, "say", _say, ENGINE_OPTIONS, "speak a text into a file")
    say.add_argument("text", help="what to say")
    say.add_argument("-o", "--output", type=Path, required=True, metavar="FILE")
    say.add_argument("--voice", help="a name, or for Maya1 a description")
    say.add_argument("--seed", type=int, help="make an LLM's speech repeatable")

    doctor = add(commands, "doctor", _doctor, list(OPTIONS), "check what `serve` would need")
    doctor.add_argument("--download", action="store_true", help="fetch the models that are missing")
    doctor.add_argument("--speak", action="store_true", help="load the model, and time a sentence")

    benches = commands.add_parser("bench", help="measure").add_subparsers(
        required=True, metavar="BENCHMARK"
    )
    engine = add(
        benches, "engine", _bench_engine, ENGINE_OPTIONS, "first audio and real-time streams"
    )
    engine.add_argument(
        "--random-weights", action="store_true", help="Orpheus-3B's shapes, with no download"
    )
    engine.add_argument("--streams", metavar="N,N", help="the loads to try")
    engine.add_argument("--seconds", default="60", help="how long each load lasts (default: 60)")
    engine.add_argument("--no-baseline", action="store_true", help="leave out transformers")
    engine.add_argument("--plot", type=Path, metavar="FILE", help="draw first audio against load")

    precision = add(
        benches, "precision", _bench_precision, ["model"], "what bf16 and FP8 cost in accuracy"
    )
    precision.add_argument("--tokens", default="256", help="in each of 8 texts (default: 256)")

    barge_in = add(benches, "barge-in", _bench_barge_in, ["api_key"], "how soon the voice stops")
    barge_in.add_argument("clips", type=Path, help="a folder of recordings")
    barge_in.add_argument("--url", default="http://127.0.0.1:8000", help="a server on this machine")

    for bench in (engine, precision, barge_in):
        bench.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    return parser


def _serve(settings: Settings, _: argparse.Namespace) -> int:
    from sayline.serve import serve

    asyncio.run(serve(settings))
    return 0


def _say(settings: Settings, args: argparse.Namespace) -> int:
    from sayline.say import say

    spec = replace(EngineSpec.of(settings), max_streams=1)
    say(spec, SpeechRequest(args.voice, Sampling(seed=args.seed)), args.text, args.output)
    return 0


def _doctor(settings: Settings, args: argparse.Namespace) -> int:
    from sayline.doctor import doctor

    return 0 if doctor(settings, download=args.download, speak=args.speak) else 1


def _bench_engine(settings: Settings, args: argparse.Namespace) -> int:
    from sayline.bench.engine import bench_engine

    count = whole_number(1, 4096)
    try:
        loads = sorted(map(count, args.streams.split(","))) if args.streams else None
        seconds = count(args.seconds)
    except ValueError as error:
        raise UsageError(f"Each of --streams and --seconds {error}.") from None
    spec = EngineSpec.of(settings, random_weights=args.random_weights)
    if args.plot and args.plot.suffix.lower() not in _PLOT_KINDS:
        raise UsageError(f"--plot must end in one of {', '.join(_PLOT_KINDS)}.")
    if args.plot and not find_spec("matplotlib"):
        raise UsageError("--plot needs the extra [bench].")
    for path in filter(None, (args.json, args.plot)):
        check_writable(path)  # now, and not after ten minutes of measuring
    figures = bench_engine(spec, loads, seconds, baseline=not args.no_baseline)
    _save(figures, args.json)
    if args.plot:
        from sayline.bench.plot import plot_first_audio

        with writing(args.plot):
            plot_first_audio(figures, args.plot)
    return 0


def _bench_precision(settings: Settings, args: argparse.Namespace) -> int:
    try:
        tokens = whole_number(1, 2048)(args.tokens)
    except ValueError as error:
        raise UsageError(f"--tokens {error}.") from None
    require_orpheus_packages()
    from sayline.bench.precision import bench_precision

    return _save(bench_precision(EngineSpec(model=settings.model), tokens), args.json)


def _bench_barge_in(settings: Settings, args: argparse.Namespace) -> int:
    from sayline.bench.barge_in import bench_barge_in

    return _save(bench_barge_in(args.clips, args.url, settings.api_key), args.json)


def _save(figures: dict[str, Any], path: Path | None) -> int:
    if path:
        with writing(path):
            path.write_text(json.dumps(figures, indent=2) + "\n")
    return 0
