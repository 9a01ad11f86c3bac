import asyncio
import os
import signal
import sys
from contextlib import suppress

import numpy as np
import psutil
import pytest

from sayline_core.job_worker import NICENESS
from sayline_core.supervisor import supervise_process
from stt_engine.interface import TranscriptionError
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

    def read(self, window, order, prompt):
        print(order or "", end=" ", file=notes, flush=True)
        if order == "fail":
            raise RuntimeError("out of memory")
        if order == "refuse":
            raise TranscriptionError("no such language")
        simple._STUCK_AFTER_S = 0.2 if order == "impatient" else 120
        while order == "block" and not (folder / "go").exists():
            time.sleep(0.01)
        return Transcription(f" {len(window)}")

    def close(self):
        pass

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
    async with supervise_process("The worker", command, None, WorkerTranscriber) as worker:
        with pytest.raises(TranscriptionError, match="not ready"):
            await worker.client.transcribe(np.ones(1, np.int16))
        await worker.ready()
        worker.heard = lambda: (tmp_path / "heard").read_text().split()
        worker.unblock = (tmp_path / "go").touch
        yield worker


async def answer(worker, pcm):
    with suppress(TranscriptionError):
        return await worker.client.transcribe(pcm)


async def test_a_full_queue_refuses_at_once_and_cancelled_work_is_never_done(worker, hum):
    transcribe, sockets = worker.client.transcribe, psutil.Process(worker.pid).num_fds
    first = asyncio.create_task(transcribe(hum, "block"))
    await until(worker.heard)
    busy = sockets()
    waiting = [asyncio.create_task(transcribe(hum, "unwanted")) for _ in range(7)]
    await until(lambda: sockets() == busy + 7)
    with pytest.raises(TranscriptionError, match="too busy"):
        await transcribe(hum)

    for task in waiting:
        task.cancel()
    await asyncio.wait(waiting)
    await until(lambda: sockets() == busy)
    worker.unblock()
    assert [await first, await transcribe(hum, "next")] == ["1600", "1600"]
    assert worker.heard() == ["block", "next"]


async def test_long_audio_comes_back_joined_and_bad_requests_cost_no_restart(worker, hum):
    pid, transcribe = worker.pid, worker.client.transcribe
    with pytest.raises(TranscriptionError, match="no such language"):
        await transcribe(hum, "refuse")
    with pytest.raises(TranscriptionError, match="at most 600 s"):
        await transcribe(np.zeros(601 * 16000, np.int16))
    lengths = (await transcribe(np.zeros(600 * 16000, np.int16))).split()
    assert sum(map(int, lengths)) == 600 * 16000
    assert worker.pid == pid


@pytest.mark.parametrize("fault", ["killed", "failed", "stuck"])
async def test_a_broken_worker_fails_its_request_and_is_replaced(worker, hum, fault):
    first = worker.pid
    if fault == "stuck":
        await worker.client.transcribe(hum, "impatient")
    order = "fail" if fault == "failed" else "block"
    request = asyncio.create_task(worker.client.transcribe(hum, order))
    await until(lambda: order in worker.heard())
    if fault == "killed":
        os.kill(first, signal.SIGKILL)
    with pytest.raises(TranscriptionError, match=r"failed|lost"):
        await request
    await until(lambda: worker.pid != first)
    await until(lambda: answer(worker, hum))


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


async def test_a_turn_waits_for_one_passage_however_many_files_there_are(worker, hum):
    files = [asyncio.create_task(worker.client.read(hum, "block", "")) for _ in range(12)]
    await until(worker.heard)
    sockets = psutil.Process(worker.pid).num_fds
    busy = sockets()
    turn = asyncio.create_task(worker.client.transcribe(hum, "turn"))
    await until(lambda: sockets() == busy + 1)
    await worker.client.status()  # by now the worker has read the turn too
    worker.unblock()
    await asyncio.gather(turn, *files)
    assert worker.heard() == ["block", "turn", *["block"] * 11]
