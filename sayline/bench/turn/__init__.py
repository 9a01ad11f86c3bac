"""The options of `sayline bench turn`. The benchmark is imported only when it is run."""

import argparse
import asyncio
from pathlib import Path
from typing import Any

from sayline.bench.options import count, save
from sayline.command import add_command
from sayline.output import check_writable
from sayline.settings import Settings


def add_turn_benchmark(benches: Any) -> None:
    options = ["stt_model", "stt_language"]
    bench = add_command(benches, "turn", _turn, options, "how soon the agent answers")
    bench.add_argument("--turns", default="24", metavar="N", help="how many (default: 24)")
    bench.add_argument(
        "--clips", type=Path, metavar="FOLDER", help="play these, in place of Piper's questions"
    )
    bench.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")


def _turn(settings: Settings, args: argparse.Namespace) -> int:
    turns = count("--turns", args.turns)
    if args.json:
        check_writable(args.json)  # now, and not after the measuring
    from sayline.bench.barge_in.material import load_clips
    from sayline.bench.turn.run import bench_turn

    clips = load_clips(args.clips) if args.clips else None
    return save(asyncio.run(bench_turn(settings, turns, clips)), args.json)
