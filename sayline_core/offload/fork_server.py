"""The process that forks a helper process for each job, so that no job waits for imports.

Its standard input is a socket, on which each message is a pickled job with these descriptors: a
lifeline, a socket for the reply, and the job's files. A helper is killed when the other end of its
lifeline closes, and this process exits when its standard input does. It never reads a job's files.
"""

import ctypes
import json
import os
import pickle
import resource
import select
import signal
import socket
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

from sayline_core.errors import ApiError
from sayline_core.offload.spool import storage_failed

# Beyond what the libraries take. A minute of 64 channels needs about 60 MB.
MAX_MEMORY_BYTES = 384 * 2**20

_NICENESS = 10
_MAX_JOB_BYTES = 2**16
_MAX_DESCRIPTORS = 8
_PR_SET_PDEATHSIG = 1


def main() -> None:
    os.nice(_NICENESS)
    # Ctrl-C and systemd signal the whole process group, but the parent decides when work ends.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    control = socket.socket(fileno=0)
    helpers: dict[int, int] = {}  # the process id for each lifeline
    try:
        while True:
            for ready in select.select([0, *helpers], [], [])[0]:
                if ready in helpers:
                    _end(helpers.pop(ready))
                    os.close(ready)
                    continue
                message, descriptors, *_ = socket.recv_fds(
                    control, _MAX_JOB_BYTES, _MAX_DESCRIPTORS
                )
                if not message:
                    return
                lifeline, *given = descriptors
                # Unpickling imports the job's modules, which later helpers then inherit.
                helpers[lifeline] = _fork(pickle.loads(message), given, [0, lifeline, *helpers])
    finally:
        for pid in helpers.values():
            _end(pid)


def _end(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def _fork(job: Callable[..., object], given: Sequence[int], others: Sequence[int]) -> int:
    parent = os.getpid()
    if not (pid := os.fork()):
        _help(job, given, others, parent)
    for descriptor in given:
        os.close(descriptor)
    return pid


def _help(
    job: Callable[..., object], given: Sequence[int], others: Sequence[int], parent: int
) -> NoReturn:
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() == parent:
            for descriptor in others:
                os.close(descriptor)
            _limit_memory()
            reply, *files = given
            with socket.socket(fileno=reply) as connection:
                connection.sendall(json.dumps(_outcome(job, files)).encode())
    finally:
        os._exit(0)


def _limit_memory() -> None:
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    with suppress(ValueError):  # a lower limit is in force already
        resource.setrlimit(resource.RLIMIT_AS, (mapped + MAX_MEMORY_BYTES,) * 2)
    # A core file would hold somebody's recording.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):  # if the machine runs out of memory, this process should go first
        Path("/proc/self/oom_score_adj").write_text("1000")


def _outcome(job: Callable[..., object], descriptors: Sequence[int]) -> dict[str, object]:
    try:
        with ExitStack() as stack:
            files = [stack.enter_context(os.fdopen(each, "r+b")) for each in descriptors]
            for file in files:
                file.seek(0)
            return {"result": job(*files)}
    except ApiError as error:
        refusal = error
    except MemoryError:
        refusal = ApiError("invalid_request", "the upload takes too much memory to read")
    except OSError as error:
        refusal = storage_failed(error)
    except Exception as error:
        # The message is left out, since it may quote the upload.
        return {"bug": "".join([*traceback.format_tb(error.__traceback__), type(error).__name__])}
    return {"refusal": [refusal.code, str(refusal), refusal.param]}


if __name__ == "__main__":
    main()
