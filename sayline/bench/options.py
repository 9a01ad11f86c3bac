"""What the benchmarks' command lines have in common."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sayline.cli.command import Command, add_command
from sayline.cli.output import check_writable, writing
from sayline.settings.options import Settings, UsageError
from sayline.settings.values import whole_number


def add_benchmark(
    benches: Any, name: str, run: Command, options: Sequence[str], help: str
) -> argparse.ArgumentParser:
    def check_and_run(settings: Settings, args: argparse.Namespace) -> int:
        if args.json:
            check_writable(args.json)  # now, and not after the measuring
        return run(settings, args)

    bench = add_command(benches, name, check_and_run, options, help)
    bench.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    return bench


def count(name: str, text: str, maximum: int = 4096, minimum: int = 1) -> int:
    try:
        return whole_number(minimum, maximum)(text)
    except ValueError as error:
        raise UsageError(f"{name} {error}.") from None


def save(figures: dict[str, Any], path: Path | None) -> int:
    if path:
        with writing(path):
            path.write_text(json.dumps(figures, indent=2) + "\n")
    return 0
