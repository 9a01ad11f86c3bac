"""The options of `sayline bench calls`. The benchmark is imported only when it is run."""

import argparse
import shutil
from typing import Any

from sayline.bench.options import add_benchmark, count, save
from sayline.settings.options import Settings, UsageError


def add_calls_benchmark(benches: Any) -> None:
    bench = add_benchmark(benches, "calls", _calls, [], "what a call costs, on one core")
    bench.add_argument(
        "--calls", default="10,25", metavar="N,N", help="the loads to try (default: 10,25)"
    )
    bench.add_argument("--seconds", default="10", help="how long each load lasts (default: 10)")
    bench.add_argument(
        "--pipecat",
        metavar="PYTHON",
        help="also measure Pipecat, in this interpreter's environment",
    )


def _calls(settings: Settings, args: argparse.Namespace) -> int:
    loads = sorted({count("Each of --calls", each, 400) for each in args.calls.split(",")})
    seconds = count("--seconds", args.seconds, 300)
    if args.pipecat and not shutil.which(args.pipecat):
        raise UsageError("--pipecat must be the python of an environment with pipecat-ai[webrtc].")
    from sayline.bench.calls.run import bench_calls

    return save(bench_calls(loads, seconds, args.pipecat), args.json)
