"""Jobs for a helper process. As a program, it runs `hang` on the file that it is given."""

import asyncio
import os
import signal
import sys
from importlib import import_module
from pathlib import Path

from sayline_core.offload.helper_processes import HelperProcesses


def describe():
    pids = {"pid": os.getpid(), "parent": os.getppid()}
    return pids | {"niceness": os.nice(0), "environ": list(os.environ)}


def crash():
    os.kill(os.getpid(), signal.SIGSEGV)


def hang(file):
    os.write(file.fileno(), f"{os.getpid()} {os.getppid()}".encode())
    signal.pause()


if __name__ == "__main__":
    with Path(sys.argv[1]).open("r+b") as pids:
        asyncio.run(HelperProcesses().run(import_module(__spec__.name).hang, [pids], 60))
