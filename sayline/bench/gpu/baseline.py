"""The stage that times Orpheus as it is usually run, on transformers."""

from importlib.util import find_spec

from sayline.bench.gpu.task import Task

_MAX_STREAMS = 256


def run(task: Task) -> None:
    if not find_spec("transformers"):
        task.record(note="not measured, as it needs the extra [bench]")
        return
    from sayline.bench.baseline import bench_baseline

    task.record(**bench_baseline(task.spec, task.spec.max_streams or _MAX_STREAMS, task.load_s))
