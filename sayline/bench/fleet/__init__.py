"""The options of `sayline bench fleet`. The benchmark is imported only when it is run."""

import argparse
import asyncio
import shutil
from pathlib import Path
from typing import Any

from sayline.bench.options import add_benchmark, save
from sayline.settings.options import Settings, UsageError

SHIPPED_CONFIG = Path(__file__).parents[3] / "docker" / "haproxy.cfg"


def add_fleet_benchmark(benches: Any) -> None:
    bench = add_benchmark(benches, "fleet", _fleet, [], "what callers hear when workers fail")
    bench.add_argument(
        "--haproxy-config",
        type=Path,
        default=SHIPPED_CONFIG,
        metavar="FILE",
        help="(default: docker/haproxy.cfg of this checkout)",
    )


def _fleet(settings: Settings, args: argparse.Namespace) -> int:
    if not shutil.which("haproxy"):
        raise UsageError("This benchmark needs haproxy on the PATH.")
    if not args.haproxy_config.is_file():
        raise UsageError("--haproxy-config must name a file, such as docker/haproxy.cfg.")
    from sayline.bench.fleet.run import bench_fleet

    figures = asyncio.run(bench_fleet(args.haproxy_config))
    save(figures, args.json)
    return 0 if figures["passed"] else 1
