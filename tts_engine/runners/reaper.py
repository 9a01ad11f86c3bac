"""Kills a process's descendants once it has gone, however it went.

MPI puts TensorRT-LLM's helpers in sessions of their own, where they survive a killed worker and
keep the GPU's memory from the next one.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress

_LOOK_EVERY_S = 0.25


def reap_after_exit() -> None:
    subprocess.Popen(
        [sys.executable, "-P", __file__, str(os.getpid())],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        start_new_session=True,  # out of reach of a signal to the worker's group
    )


def _reap(parent: int) -> None:
    import psutil

    # An orphan cannot be traced to its parent, so descendants are noted while that lives.
    helpers: set[psutil.Process] = set()
    while os.getppid() == parent:
        with suppress(psutil.Error):
            helpers.update(psutil.Process(parent).children(recursive=True))
        helpers = {helper for helper in helpers if helper.is_running()}
        time.sleep(_LOOK_EVERY_S)
    for helper in helpers - {psutil.Process()}:
        with suppress(psutil.Error):
            helper.kill()  # psutil checks that the id has not passed to another process


if __name__ == "__main__":
    _reap(int(sys.argv[1]))
