"""Helper processes do not outlive their worker."""

import os
import signal
import sys
from contextlib import suppress

import psutil

from tests.support.doubles import until

# As MPI does it: a daemon in a session of its own, whose child does the work.
WORKER = """
import subprocess, time
from tts_engine.runners.reaper import reap_after_exit
reap_after_exit()
subprocess.Popen(["sh", "-c", "sleep 60 & wait"], start_new_session=True)
time.sleep(60)
"""


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def has_looked_again(reaper):
    """A condition that holds once the reaper has slept twice more, and so made a whole round."""
    naps = reaper.num_ctx_switches().voluntary
    return lambda: reaper.num_ctx_switches().voluntary >= naps + 3


async def test_helpers_go_when_the_worker_is_killed_with_its_group():
    worker = psutil.Popen([sys.executable, "-c", WORKER], start_new_session=True)
    family = []
    try:
        await until(lambda: len(worker.children(recursive=True)) == 3)
        family = worker.children(recursive=True)
        (reaper,) = (child for child in family if "-P" in child.cmdline())
        await until(lambda: any("psutil" in region.path for region in reaper.memory_maps()))
        await until(has_looked_again(reaper))
        assert all(map(is_alive, family))
        os.killpg(worker.pid, signal.SIGKILL)
        await until(lambda: not any(map(is_alive, family)))
    finally:
        for process in filter(is_alive, [worker, *family]):
            process.kill()
        worker.wait(20)
