"""The options of `sayline bench gpu`. The benchmark is imported only when it is run."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from sayline.app.engine_spec import EngineSpec
from sayline.app.engines.packages import require_orpheus_packages
from sayline.app.engines.registry import SNAC_ENGINES
from sayline.bench.options import count
from sayline.cli.command import add_command
from sayline.cli.output import check_writable, writing
from sayline.settings.options import Settings, UsageError

_OPTIONS = (
    *("engine", "model", "codec", "language", "precision"),
    *("max_streams", "max_memory", "stt_model"),
)


def add_gpu_benchmark(benches: Any) -> None:
    about = "check and measure Orpheus on this card; with no --model, on random weights"
    bench = add_command(benches, "gpu", _run, _OPTIONS, about)
    bench.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the results")
    bench.add_argument("--minutes", help="the time allowed (default: 10, and more with --model)")
    bench.add_argument("--seconds", default="8", help="how long each load lasts (default: 8)")
    bench.add_argument(
        "--quick", action="store_true", help="one precision, with no baseline and no tuning"
    )


def _run(settings: Settings, args: argparse.Namespace) -> int:
    total_s = 60 * count("--minutes", args.minutes) if args.minutes else None
    load_s = count("--seconds", args.seconds)
    if settings.engine not in ("auto", *SNAC_ENGINES) or settings.runner != "torch":
        raise UsageError("Only Orpheus and Maya1 on --runner torch can be measured by this.")
    if settings.codec and not settings.model:
        raise UsageError("--codec needs --model: without one, all the weights are random.")
    spec = EngineSpec.of(settings, random_weights=not settings.model)
    if not spec.writes_snac:
        raise UsageError("--model must be an Orpheus or Maya1 checkpoint.")
    require_orpheus_packages()
    with writing(args.out):
        args.out.mkdir(parents=True, exist_ok=True)
    check_writable(args.out / "summary.json")
    if not spec.random_weights:
        spec.fetch(download=True)  # which is not counted against the stages' time

    from sayline.bench.gpu.run import bench_gpu
    from sayline.bench.gpu.task import Task

    # The samples try --prompt-silence by themselves, and everything else is measured without it.
    task = Task(replace(spec, prompt_silence=0), args.out, load_s, settings.stt_model)
    return bench_gpu(task, total_s, quick=args.quick)
