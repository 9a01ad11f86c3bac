import asyncio
import os
import signal
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from sayline_core.errors import ApiError
from sayline_core.offload.helper_processes import HelperProcesses
from sayline_core.offload.limit import ConcurrencyLimit
from sayline_core.offload.spool import Spool, read_range, temporary_file
from tests.support import helper_jobs
from tests.support.doubles import until


@pytest.fixture
async def helpers():
    async with (helpers := HelperProcesses()).running():
        yield helpers


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


async def pids_in(file):
    """Those of a helper that hangs, and of its fork server."""
    return list(map(int, (await until(partial(read_range, file, 0, 99))).split()))


async def test_each_job_has_a_new_process_with_low_priority_and_no_keys(helpers, monkeypatch):
    monkeypatch.setenv("SAYLINE_API_KEY", "secret")
    first, second = [await helpers.run(helper_jobs.describe, [], 60) for _ in range(2)]
    assert first["pid"] != second["pid"] and first["parent"] == second["parent"] != os.getpid()
    assert first["niceness"] == min(os.nice(0) + 10, 19)
    assert "SAYLINE_API_KEY" not in first["environ"]
    await until(lambda: is_gone(first["pid"]))


async def test_a_failure_is_one_jobs_alone(helpers, caplog):
    async with temporary_file() as file:
        bystander = asyncio.create_task(helpers.run(helper_jobs.hang, [file], 60))
        pid, _ = await pids_in(file)
        for job, timeout_s, code, problem in [
            (helper_jobs.crash, 60, "internal_error", "failed"),
            (partial(int, "a caller's words"), 60, "internal_error", "failed"),
            (partial(bytearray, 2**30), 60, "invalid_request", "too much memory"),
            (partial(time.sleep, 60), 0.05, "deadline_exceeded", "within 0.05 s"),
        ]:
            with pytest.raises(ApiError, match=problem) as caught:
                await helpers.run(job, [], timeout_s)
            assert caught.value.code == code
        assert "ValueError" in caplog.text and "words" not in caplog.text
        assert not is_gone(pid) and not bystander.done()
        bystander.cancel()
        await asyncio.wait([bystander])
        await until(lambda: is_gone(pid))


async def test_a_fork_server_that_dies_or_hangs_takes_its_helpers_and_is_replaced(helpers):
    async with temporary_file() as file:
        hung = asyncio.create_task(helpers.run(helper_jobs.hang, [file], 60))
        pid, server = await pids_in(file)
        os.kill(server, signal.SIGKILL)
        with pytest.raises(ApiError, match="failed"):
            await hung
        await until(lambda: is_gone(pid) and is_gone(server))
    os.kill(server := await helpers.run(os.getppid, [], 60), signal.SIGSTOP)
    with pytest.raises(ApiError, match="within"):
        await helpers.run(os.getppid, [], 0.05)
    assert is_gone(server) and await helpers.run(os.getppid, [], 60) != server


async def test_an_idle_fork_server_stops(monkeypatch):
    monkeypatch.setattr("sayline_core.offload.helper_processes.IDLE_S", 0.05)
    async with (helpers := HelperProcesses()).running():
        server = await helpers.run(os.getppid, [], 60)
        await until(lambda: is_gone(server))


async def test_no_helper_outlives_a_server_that_is_killed(tmp_path):
    with (tmp_path / "pids").open("w+b") as file:
        command = sys.executable, "-m", helper_jobs.__name__, file.name
        server = await asyncio.create_subprocess_exec(*command)
        try:
            pids = await pids_in(file)
        finally:
            server.kill()
            await server.wait()
    await until(lambda: all(map(is_gone, pids)))


async def test_jobs_wait_in_turn_within_a_bound_and_a_deadline(monkeypatch):
    monkeypatch.setattr("sayline_core.offload.limit.MAX_WAITING", 3)
    limit, order = ConcurrencyLimit(1), []

    async def job(number):
        async with limit.slot():
            order.append(number)

    async with limit.slot():
        waiting = [asyncio.create_task(job(number)) for number in range(3)]
        await asyncio.sleep(0)
        with pytest.raises(ApiError, match="3 files are waiting"):
            await job(3)
    await asyncio.gather(*waiting)
    monkeypatch.setattr("sayline_core.offload.limit.MAX_WAIT_S", 0)
    async with limit.slot():
        with pytest.raises(ApiError, match="waited 0 s"):
            await job(4)
    assert order == [0, 1, 2]


async def test_a_full_spool_drops_a_slow_upload_but_never_a_finished_one(monkeypatch):
    monkeypatch.setattr("sayline_core.offload.spool.MAX_SPOOL_BYTES", 10)
    spool, has_stalled = Spool(), asyncio.Event()

    async def send(size, stalls=False):
        async with spool.upload() as upload, spool.receiving(upload):
            await spool.write(upload, bytes(size))
            assert os.fstat(upload.file.fileno()).st_nlink == 0
            if stalls:
                has_stalled.set()
                await asyncio.Event().wait()

    async with spool.upload() as finished:
        async with spool.receiving(finished):
            await spool.write(finished, b"abcd")
        slow = asyncio.create_task(send(4, stalls=True))
        await has_stalled.wait()
        await send(2)
        with pytest.raises(ApiError, match="too many uploads"):
            await send(3)
        monkeypatch.setattr("sayline_core.offload.spool.SLOW_AFTER_S", 0)
        await send(6)
        with pytest.raises(TimeoutError):
            await slow
        with pytest.raises(ApiError, match="too many uploads"):
            await send(7)
        assert await read_range(finished.file, 0, 9) == b"abcd"
    await send(10)


async def test_a_folder_that_takes_no_files_is_named(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with pytest.raises(ApiError, match="temporary file cannot be written"):
        async with temporary_file():
            pass
    assert "TMPDIR" in caplog.text
