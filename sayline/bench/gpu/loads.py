"""The stage that times first sound, streams and cancels: `bench engine`, within a deadline."""

from contextlib import suppress

from sayline.bench.engine import bench_engine
from sayline.bench.figures import Figures
from sayline.bench.gpu.report import STREAM_TARGETS
from sayline.bench.gpu.task import StageFailed, Task
from sayline.bench.load import Load

# There is time for only a few loads, so they are chosen around what the start-up's pace promises.
_SHARES = (0.55, 0.75, 0.9, 1.05)
_SLACK_S = 8


class _OutOfTime(Exception):
    pass


def run(task: Task) -> None:
    checked = task.read(f"correctness-{task.precision}")
    loads = choose_loads(
        checked["pace"]["streams"], checked["slots"], STREAM_TARGETS.get(task.precision)
    )
    each_s = Load(1, task.load_s, starts_at=0).ends_at + _SLACK_S

    def report(figures: Figures) -> None:
        task.record(**figures)
        if figures["fallbacks"]:
            raise StageFailed("; ".join(figures["fallbacks"]))
        tried = figures["loads"]
        if tried and tried[-1]["memory_gb"] is None:
            raise StageFailed(f"the worker died under {tried[-1]['streams']} streams")
        climbing = len(tried) < len(loads) and all(row["real_time"] for row in tried)
        if tried and climbing and task.seconds_left < each_s:
            task.record(untried_loads=loads[len(tried) :])
            raise _OutOfTime

    with suppress(_OutOfTime):
        bench_engine(task.spec, loads, task.load_s, baseline=False, report=report)


def choose_loads(paced_streams: int, slots: int, target: int | None) -> list[int]:
    """A target that is within reach takes the place of the nearest load."""
    loads = {min(slots, max(1, round(share * min(paced_streams, slots)))) for share in _SHARES}
    if target and min(loads) <= target <= min(slots, 1.1 * max(loads)):
        loads.remove(min(loads, key=lambda load: abs(load - target)))
        loads.add(target)
    return sorted(loads)
