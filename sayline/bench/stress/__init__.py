"""The options of `sayline bench soak` and `overload`. Each is imported only when it is run."""

import argparse
import asyncio
import json
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from sayline.command import add_command
from sayline.output import check_writable, writing
from sayline.settings import Settings
from sayline.values import whole_number


def add_stress_benchmarks(benches: Any) -> None:
    soak = add_command(benches, "soak", _soak, ["api_key"], "whether calls leak, or drift")
    _add_number(soak, "--calls", 1000, 0, 100_000, "how many short calls to make")
    _add_number(soak, "--at-once", 4, 1, 400, "how many of them run side by side")
    _add_number(soak, "--long-seconds", 1800, 0, 86_400, "how long the one long call lasts")
    overload = add_command(benches, "overload", _overload, ["api_key"], "twice --max-calls")
    _add_number(overload, "--seconds", 30, 1, 300, "how long the load lasts")
    for bench in (soak, overload):
        bench.add_argument(
            "--url", default="http://127.0.0.1:8000", help="an idle server on this machine"
        )
        bench.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")


def _add_number(
    bench: argparse.ArgumentParser, flag: str, default: int, least: int, most: int, help: str
) -> None:
    def parse(text: str) -> int:
        try:
            return whole_number(least, most)(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    help = f"{help} (default: {default})"
    bench.add_argument(flag, type=parse, default=default, metavar="N", help=help)


def _soak(settings: Settings, args: argparse.Namespace) -> int:
    from sayline.bench.stress.soak import soak

    return _run(settings, args, soak, args.calls, args.at_once, args.long_seconds)


def _overload(settings: Settings, args: argparse.Namespace) -> int:
    from sayline.bench.stress.overload import overload

    return _run(settings, args, overload, args.seconds)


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

    if args.json:
        check_writable(args.json)  # now, and not after half an hour
    figures = asyncio.run(measure())
    for claim, holds in figures["targets"].items():
        print(f"{'met   ' if holds else 'MISSED'}  {claim}")
    if args.json:
        with writing(args.json):
            args.json.write_text(json.dumps(figures, indent=2) + "\n")
    return int(not all(figures["targets"].values()))
