"""The options of `sayline bench soak` and `overload`. Each is imported only when it is run."""

import argparse
import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from sayline.bench.options import add_benchmark, count, save
from sayline.settings.options import Settings


def add_stress_benchmarks(benches: Any) -> None:
    soak = add_benchmark(benches, "soak", _soak, ["api_key"], "whether calls leak, or drift")
    overload = add_benchmark(benches, "overload", _overload, ["api_key"], "twice --max-calls")
    for bench, flag, default, help in (
        (soak, "--calls", "1000", "how many short calls to make"),
        (soak, "--at-once", "4", "how many of them run side by side"),
        (soak, "--long-seconds", "1800", "how long the one long call lasts"),
        (overload, "--seconds", "30", "how long the load lasts"),
    ):
        bench.add_argument(flag, default=default, metavar="N", help=f"{help} (default: {default})")
    for bench in (soak, overload):
        bench.add_argument(
            "--url", default="http://127.0.0.1:8000", help="an idle server on this machine"
        )


def _soak(settings: Settings, args: argparse.Namespace) -> int:
    calls = count("--calls", args.calls, 100_000, minimum=0)
    at_once = count("--at-once", args.at_once, 400)
    long_s = count("--long-seconds", args.long_seconds, 86_400, minimum=0)
    from sayline.bench.stress.soak import soak

    return _run(settings, args, soak, calls, at_once, long_s)


def _overload(settings: Settings, args: argparse.Namespace) -> int:
    seconds = count("--seconds", args.seconds, 300)
    from sayline.bench.stress.overload import overload

    return _run(settings, args, overload, seconds)


def _run(
    settings: Settings,
    args: argparse.Namespace,
    bench: Callable[..., Coroutine[None, None, dict[str, Any]]],
    *options: int,
) -> int:
    """The status is 1 if any target was missed."""
    from sayline.bench.stress.target import reaching

    async def measure() -> dict[str, Any]:
        async with reaching(args.url, settings.api_key) as target:
            return await bench(target, *options)

    figures = asyncio.run(measure())
    for claim, holds in figures["targets"].items():
        print(f"{'met   ' if holds else 'MISSED'}  {claim}")
    save(figures, args.json)
    return int(not all(figures["targets"].values()))
