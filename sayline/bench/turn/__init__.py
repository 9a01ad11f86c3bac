"""The options of `sayline bench turn`. The benchmark is imported only when it is run."""

import argparse
import asyncio
from pathlib import Path
from typing import Any

from sayline.bench.options import add_benchmark, count, save
from sayline.settings.options import Settings


def add_turn_benchmark(benches: Any) -> None:
    options = ["stt_model", "stt_language"]
    bench = add_benchmark(benches, "turn", _turn, options, "how soon the agent answers")
    bench.add_argument("--turns", default="24", metavar="N", help="how many (default: 24)")
    bench.add_argument(
        "--clips", type=Path, metavar="FOLDER", help="play these, in place of Piper's questions"
    )


def _turn(settings: Settings, args: argparse.Namespace) -> int:
    turns = count("--turns", args.turns)
    from sayline.bench.barge_in.material import load_clips
    from sayline.bench.turn.run import bench_turn

    clips = load_clips(args.clips) if args.clips else None
    return save(asyncio.run(bench_turn(settings, turns, clips)), args.json)
