"""`sayline bench gpu`: runs each stage in a process of its own, since a CUDA fault is sticky."""

import os
import signal
import subprocess
import time
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sayline.app.child import child_command
from sayline.app.engine_spec import EngineSpec
from sayline.app.engines.registry import SNAC_ENGINES
from sayline.bench.figures import Figures, save
from sayline.bench.gpu.report import render
from sayline.bench.gpu.schedule import MACHINE, TOTAL_S, Stage, allowance_s, plan
from sayline.bench.gpu.task import Task
from sayline.cli.output import check_writable, writing
from sayline.settings.options import Settings, UsageError
from sayline_core.child_config import config_line

# With less than this, a stage could not even import torch and load a model.
_MIN_S = 15
_MACHINE_TIMEOUT_S = 120
_EXIT_TIMEOUT_S = 10


def main(settings: Settings, args: Namespace) -> int:
    if settings.engine not in ("auto", *SNAC_ENGINES) or settings.runner != "torch":
        raise UsageError("Only Orpheus and Maya1 on --runner torch can be measured by this.")
    if settings.codec and not settings.model:
        raise UsageError("--codec needs --model: without one, all the weights are random.")
    spec = EngineSpec.of(settings, random_weights=not settings.model)
    if not spec.writes_snac:
        raise UsageError("--model must be an Orpheus or Maya1 checkpoint.")
    with writing(args.out):
        args.out.mkdir(parents=True, exist_ok=True)
    check_writable(args.out / "summary.json")
    if not spec.random_weights:
        spec.fetch(download=True)  # which is not counted against the stages' time
    # The samples try --prompt-silence by themselves, and everything else is measured without it.
    task = Task(replace(spec, prompt_silence=0), args.out, args.seconds, settings.stt_model)
    return bench_gpu(task, args.minutes and 60 * args.minutes, quick=args.quick)


def bench_gpu(task: Task, total_s: float | None, *, quick: bool) -> int:
    """Gives 1 if any stage has failed, or was not run."""
    began, results = time.monotonic(), dict[str, Figures]()
    for name in task.read("summary"):  # an earlier run's figures must not pass for this one's
        (task.folder / f"{name}.json").unlink(missing_ok=True)

    def note(stage: Stage, result: Figures) -> None:
        results[stage.name] = task.read(stage.name) | result
        save(results, task.folder / "summary.json")
        (task.folder / "summary.txt").write_text(render(results))
        problem = f": {result['problem']}" if "problem" in result else ""
        print(f"{time.monotonic() - began:>5.0f} s  {stage.name} {result['status']}{problem}")

    note(MACHINE, _run_stage(MACHINE, task, _MACHINE_TIMEOUT_S))
    if results[MACHINE.name]["status"] != "passed":
        return 1
    real_weights = not task.spec.random_weights
    stages = plan(results[MACHINE.name]["precisions"], real_weights=real_weights, quick=quick)
    usual_s = max(TOTAL_S, real_weights * sum(each.share_s for each in [MACHINE, *stages]))
    ends_at = began + (total_s or usual_s)
    for index, stage in enumerate(stages):
        allowed_s = allowance_s(stages[index:], ends_at - time.monotonic())
        if stage.needs and results[stage.needs]["status"] != "passed":
            note(stage, {"status": "skipped", "problem": f"{stage.needs} did not pass"})
        elif allowed_s < _MIN_S:
            note(stage, {"status": "skipped", "problem": "no time was left; raise --minutes"})
        else:
            note(stage, _run_stage(stage, task, allowed_s))
    print(f"\n{render(results)}\nAll the figures are in {task.folder}.")
    return int(any(result["status"] != "passed" for result in results.values()))


def _run_stage(stage: Stage, task: Task, allowed_s: float) -> Figures:
    began, log_path = time.monotonic(), task.folder / f"{stage.name}.log"
    spec = task.spec
    if stage.precision:  # the plain paths have precisions that --precision cannot name
        named = stage.precision in ("bf16", "int8", "fp8")
        spec = replace(spec, precision=stage.precision if named else "auto")
    task = replace(task, spec=spec, name=stage.name, deadline=began + allowed_s)
    log_path.with_suffix(".json").unlink(missing_ok=True)
    print(f"{'':>9}{stage.name} has {allowed_s:.0f} s", flush=True)
    problem = None
    try:
        if status := _in_child(stage.kind, task, log_path):
            problem = task.read(stage.name).get("problem") or f"it exited with status {status}"
    except subprocess.TimeoutExpired:
        problem = f"it had not finished after {allowed_s:.0f} s"
    result = {"status": "passed", "took_s": round(time.monotonic() - began, 1)}
    if problem:
        result |= {"status": "failed", "problem": f"{problem} (see {log_path.name})"}
    return result


def _in_child(kind: str, task: Task, log_path: Path) -> int:
    """Gives the exit status, or raises `TimeoutExpired` at the task's deadline."""
    with log_path.open("wb") as log:
        process = subprocess.Popen(
            child_command("sayline.bench.gpu.stage", task.spec.worker_python),
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=subprocess.STDOUT,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            start_new_session=True,
        )
    try:
        process.communicate(config_line({"kind": kind, "task": task.to_json()}), task.seconds_left)
        return process.returncode
    finally:
        # Its worker and listeners go with it, so that the next stage has the card to itself.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_TIMEOUT_S)
