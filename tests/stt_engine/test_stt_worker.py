import asyncio
import os
import signal
import sys
from contextlib import suppress
from unittest.mock import Mock

import numpy as np
import psutil
import pytest

from sayline_core.job_worker import NICENESS, JobClient, failure_mark
from sayline_core.supervisor import supervise_process
from stt_engine.client import answer_timeout
from stt_engine.clips import ClipOptions
from stt_engine.interface import Busy, Hints, Refused, TranscriptionError
from stt_engine.worker import WorkerTranscriber
from tests.support.doubles import until

# Its "language" is an order. It notes each in a file, and answers with the window's length.
WORKER = """
import sys, time
from pathlib import Path
from stt_engine import worker
from stt_engine.interface import Transcription, TranscriptionError
from sayline_core import job_worker as simple

folder = Path(sys.argv[1])
notes = (folder / "heard").open("a")

class Ear:
    setup = "a script"

    can_speculate = True

    def read(self, window, asked, cancellation):
        order = asked.hints.language
        print(order or "", end=" ", file=notes, flush=True)
        if order == "fail":
            raise RuntimeError("out of memory")
        if order == "refuse":
            raise TranscriptionError("no such language")
        simple._STUCK_AFTER_S = 0.2 if order == "impatient" else 120
        while order == "block" and not (folder / "go").exists():
            time.sleep(0.01)
        while order == "endless":
            cancellation.check()
            time.sleep(0.01)
        return Transcription(f" {len(window)}")

    def close(self):
        pass

worker._MAX_SLOTS = 1
sys.exit(worker.run_transcriber(Ear, Path(sys.argv[2])))
"""
SERVER = """
import asyncio, sys
import numpy as np
import sayline.cli.serve
from sayline.app.agent_models import running_agent_models
from sayline.settings.options import Settings

async def main():
    settings = Settings(stt_model="base", stt_language="en", llm_model="none")
    async with running_agent_models(settings) as running:
        await running.ready()
        text = await running.transcriber.transcribe(np.load(sys.argv[1]), "en")
        print(text, {"ctranslate2", "torch"} & set(sys.modules), flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


@pytest.fixture
async def worker(tmp_path):
    command = [sys.executable, "-c", WORKER, str(tmp_path)]
    async with supervise_process("The worker", command, None, JobClient) as worker:
        worker.transcriber = WorkerTranscriber(worker.socket_path)
        assert (
            await worker.transcriber.transcribe(np.ones(1, np.int16)) == "1"
        )  # it waits for the load
        await worker.ready()
        worker.heard = lambda: (tmp_path / "heard").read_text().split()
        worker.unblock = (tmp_path / "go").touch
        yield worker
        await worker.transcriber.close()


async def in_line(worker, *requests):
    """Starts the requests, and returns once the worker has read them."""
    sockets = psutil.Process(worker.pid).num_fds
    before = sockets()
    tasks = [asyncio.create_task(request) for request in requests]
    await until(lambda: sockets() >= before + len(tasks))
    for _ in range(20):  # a long body takes several turns of both event loops
        await worker.client.status()
    return tasks


@pytest.fixture
async def other(worker):
    """Another media process's client."""
    client = WorkerTranscriber(worker.socket_path)
    yield client
    await client.close()


async def blocked(worker, hum):
    request = asyncio.create_task(worker.transcriber.transcribe(hum, "block"))
    await until(lambda: "block" in worker.heard())
    await worker.client.status()  # this opens the connection that later probes use
    return request


async def test_many_clips_wait_and_cancelled_work_is_never_done(worker, other, hum):
    first, sockets = await blocked(worker, hum), psutil.Process(worker.pid).num_fds
    wanted = await in_line(worker, *(other.transcribe(hum, "wanted") for _ in range(300)))
    unwanted = await in_line(worker, *(other.transcribe(hum, "unwanted") for _ in range(7)))
    busy = sockets()
    for task in unwanted:
        task.cancel()
    await until(lambda: sockets() == busy - 7)
    worker.unblock()
    assert await asyncio.gather(first, *wanted) == ["1600"] * 301
    await worker.transcriber.transcribe(hum, "next")
    assert worker.heard() == ["block", *["wanted"] * 300, "next"]


async def test_calls_go_first_and_files_do_not_time_out_in_line(worker, other, hum, monkeypatch):
    first = await blocked(worker, hum)
    timeouts = Mock(wraps=answer_timeout)
    monkeypatch.setattr("stt_engine.worker.answer_timeout", timeouts)
    files = await in_line(worker, *(other.read(hum, "file", "") for _ in range(30)))
    assert not timeouts.called
    sockets = psutil.Process(worker.pid).num_fds
    busy = sockets()
    first.cancel()  # its job runs on, and no file may slip in behind that
    await until(lambda: sockets() < busy)
    turns = await in_line(worker, other.transcribe(np.tile(hum, 300), "long"))
    turns += await in_line(worker, other.transcribe(hum, "short"))
    worker.unblock()
    await asyncio.gather(*files, *turns)
    assert worker.heard() == ["block", "short", "long", "long", *["file"] * 30]


@pytest.mark.parametrize("kind", ["turn", "partial"])
async def test_work_under_way_stops_once_it_is_stale_or_must_give_way(worker, other, hum, kind):
    stale = asyncio.create_task(other.recognize(hum, ClipOptions(Hints("endless"), kind)))
    await until(lambda: "endless" in worker.heard())
    if kind == "turn":
        stale.cancel()
    assert await worker.transcriber.transcribe(hum) == "1600"
    with pytest.raises(asyncio.CancelledError if kind == "turn" else Busy):
        await stale


async def test_long_audio_comes_back_joined_and_bad_requests_cost_no_restart(worker, hum):
    pid, transcribe = worker.pid, worker.transcriber.transcribe
    with pytest.raises(Refused, match="no such language"):
        await transcribe(hum, "refuse")
    with pytest.raises(TranscriptionError, match="at most 600 s"):
        await transcribe(np.zeros(601 * 16000, np.int16))
    lengths = (await transcribe(np.zeros(600 * 16000, np.int16))).split()
    assert sum(map(int, lengths)) == 600 * 16000
    assert worker.pid == pid


@pytest.mark.parametrize("fault", ["killed", "failed", "stuck"])
async def test_a_broken_worker_fails_its_request_and_is_replaced(worker, other, hum, fault):
    first = worker.pid
    if fault == "stuck":
        await worker.transcriber.transcribe(hum, "impatient")
    order = "fail" if fault == "failed" else "block"
    request = asyncio.create_task(worker.transcriber.transcribe(hum, order))
    await until(lambda: order in worker.heard())
    if fault == "killed":
        [behind] = await in_line(worker, other.transcribe(hum))
        os.kill(first, signal.SIGKILL)
    with pytest.raises(TranscriptionError, match=r"failed|lost"):
        await request
    if fault == "killed":
        assert await behind == "1600"
    await until(lambda: worker.pid != first)
    assert await worker.transcriber.transcribe(hum) == "1600"


async def test_whisper_runs_apart_from_the_server_behind_it_and_dies_with_it(
    ear, caller_speech, tmp_path
):
    np.save(tmp_path / "speech.npy", caller_speech)
    server = await asyncio.create_subprocess_exec(
        sys.executable,
        *("-c", SERVER, tmp_path / "speech.npy"),
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        assert b"I have a question. set()" in await server.stdout.readline()
        [child] = psutil.Process(server.pid).children()
        assert child.nice() == min(19, os.nice(0) + NICENESS)
    finally:
        server.kill()
        await server.wait()

    def is_gone():
        with suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    await until(is_gone)


async def test_a_turn_waits_for_a_worker_that_is_loading_until_that_fails(tmp_path, hum):
    client = WorkerTranscriber(tmp_path / "socket")
    turn = asyncio.create_task(client.transcribe(hum))
    with pytest.raises(Busy, match="not ready"):
        await client.read(hum, None, "")
    assert not turn.done()
    failure_mark(tmp_path / "socket").touch()
    with pytest.raises(TranscriptionError, match="could not be loaded"):
        await turn
    await client.close()
