"""The entry point of a stage's process. Its argument is the module that has the stage's `run`."""

import math
import os
import signal
import sys
from importlib import import_module

from sayline.bench.gpu.run import TASK_VARIABLE
from sayline.bench.gpu.task import StageFailed, Task
from sayline_core.errors import ModelError
from sayline_core.hub import first_line
from sayline_core.logs.setup import start_logging

_GRACE_S = 5


def main(kind: str) -> int:
    start_logging()
    task = Task.from_json(os.environ.pop(TASK_VARIABLE))
    signal.alarm(math.ceil(task.seconds_left) + _GRACE_S)  # in case the parent has been killed
    try:
        import_module(f"sayline.bench.gpu.{kind}").run(task)
    except (StageFailed, ModelError) as error:
        task.record(problem=str(error))
        print(error)
        return 1
    except Exception as error:
        task.record(problem=f"{type(error).__name__}: {first_line(error)}")
        raise
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
