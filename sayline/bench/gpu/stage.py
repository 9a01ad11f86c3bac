"""The child process of one stage. Its `kind` names the module that has the stage's `run`."""

import math
import signal
from importlib import import_module

from sayline.bench.gpu.task import StageFailed, Task
from sayline_core.child_config import Config
from sayline_core.errors import ModelError
from sayline_core.hub import first_line

_GRACE_S = 5


def main(config: Config) -> int:
    task = Task.from_json(config["task"])
    signal.alarm(math.ceil(task.seconds_left) + _GRACE_S)  # in case the parent has been killed
    try:
        import_module(f"sayline.bench.gpu.{config['kind']}").run(task)
    except (StageFailed, ModelError) as error:
        task.record(problem=str(error))
        print(error)
        return 1
    except Exception as error:
        task.record(problem=f"{type(error).__name__}: {first_line(error)}")
        raise
    return 0
