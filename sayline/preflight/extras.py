"""Chooses the extras that run.py installs for a command."""

import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from sayline.app.engines.registry import ENGINES, SNAC_ENGINES
from sayline.preflight.cards import chosen_cards, find_gpu
from sayline.preflight.checks import Preflight
from sayline.preflight.options import Options

_TORCH_BENCHMARKS = ("engine", "gpu", "precision", "profile")
# The disk space that cuBLAS takes: its wheel, and the unpacked files.
_CUBLAS_BYTES = 1_500_000_000


class CannotRun(Exception):
    """An engine was named that this machine cannot run. The message says why."""


def extras_for(args: Sequence[str], environ: Mapping[str, str], venv: Path) -> list[str]:
    command, options = args[0], Options.read(args, environ)
    if command == "test":
        return ["dev"]
    if {"-h", "--help"} & set(args):
        return []
    extras: set[str] = set()
    if command == "bench" and (benchmark := "".join(args[1:2])) in _TORCH_BENCHMARKS:
        if benchmark in ("engine", "profile") and options.engine in SNAC_ENGINES:
            _engine_extras(command, options, venv)
        extras = {"bench", *_extras_of(options.engine)} - {"orpheus"}  # which [bench] includes
    elif command in ("serve", "worker", "say", "doctor", "bench"):
        extras |= _engine_extras(command, options, venv)
    if command in ("serve", "say", "doctor"):
        extras |= _extras_of(*re.findall(r"[\w-]+", options.get("extra_engine")))
    if options.get("sip_port"):
        extras.add("sip")
    if _runs_whisper(args, options) and _whisper_can_use_gpu(venv):
        extras.add("cuda")
    return sorted(extras)


def _extras_of(*engines: str) -> set[str]:
    """A word that names no engine is ignored."""
    return {entry.extra for name, entry in ENGINES.items() if name in engines and entry.extra}


def _engine_extras(command: str, options: Options, venv: Path) -> set[str]:
    """Raises `CannotRun`. Under `auto` it is left to `sayline` to say why it takes Piper."""
    is_server = command in ("serve", "doctor")
    has_workers, gpus = is_server and options.get("worker"), is_server and options.get("gpus")
    if options.get("worker_python") or (has_workers and not gpus):
        return set()
    if has_workers and options.engine == "auto":
        options = Options({**options.given, "engine": "orpheus"})
    if options.engine not in ("auto", *SNAC_ENGINES):
        return _extras_of(options.engine)
    try:
        cards = [*chosen_cards(gpus.replace(" ", "")).values()] if gpus else [None]
    except (LookupError, ValueError):
        return set()
    problems = (Preflight(options.workload, card, venv).first_problem() for card in cards)
    if options.engine == "auto":
        return set() if all(problems) else _extras_of("orpheus")
    if not (problem := next(filter(None, problems), None)):
        return _extras_of(options.engine)
    if command == "doctor":
        return set()
    raise CannotRun(problem.refusal(options.engine))


def _runs_whisper(args: Sequence[str], options: Options) -> bool:
    if args[0] not in ("serve", "doctor") and list(args[:2]) != ["bench", "gpu"]:
        return False
    return options.get("stt_model") != "none" and not options.get("stt_url")


def _whisper_can_use_gpu(venv: Path) -> bool:
    """Whisper needs less than Orpheus does: any card, and a driver for CUDA 12."""
    gpu = find_gpu()
    has_room = shutil.disk_usage(venv.parent).free >= _CUBLAS_BYTES
    return bool(gpu.card) and gpu.cuda >= (12, 0) and has_room
