"""The options of `sayline bench barge-in`. The benchmark is imported only when it is run."""

import argparse
from pathlib import Path
from typing import Any

from sayline.bench.options import add_benchmark, count, save
from sayline.settings.options import Settings, UsageError

_PARTS = ("clips", "loss", "echo", "heard")


def add_barge_in_benchmark(benches: Any) -> None:
    bench = add_benchmark(benches, "barge-in", _barge_in, ["api_key"], "how soon the voice stops")
    bench.add_argument("clips", type=Path, help="a folder of recordings")
    bench.add_argument("--url", default="http://127.0.0.1:8000", help="a server on this machine")
    bench.add_argument(
        "--parts",
        default="clips",
        metavar="PART,PART",
        help=f"what to measure, of {', '.join(_PARTS)} (default: clips)",
    )
    bench.add_argument(
        "--calls", default="1", metavar="N", help="how many calls run at once (default: 1)"
    )
    bench.add_argument(
        "--text", type=Path, metavar="FILE", help="what the voice says, an utterance on each line"
    )
    bench.add_argument(
        "--via",
        default="webrtc",
        choices=("webrtc", "twilio", "telnyx", "plivo"),
        help="the line: WebRTC, or a simulated carrier (default: webrtc)",
    )


def _barge_in(settings: Settings, args: argparse.Namespace) -> int:
    from sayline.bench.barge_in.run import bench_barge_in

    parts = {part.strip() for part in args.parts.split(",")}
    if not parts <= set(_PARTS):
        raise UsageError(f"Each of --parts must be one of {', '.join(_PARTS)}.")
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
