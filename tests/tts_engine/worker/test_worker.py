import asyncio
import os
import signal
import sys
from contextlib import suppress

import aiohttp
import psutil
import pytest
from aiohttp.test_utils import TestClient, TestServer

from sayline_core.errors import ModelError, Unavailable, WorkerLost
from tests.support.doubles import ToneBackend, until
from tests.support.servers import worker_in_process
from tests.support.speaking import speak_whole
from tests.support.workers import closing
from tts_engine.client.worker_client import WorkerClient
from tts_engine.engine.engine import Engine
from tts_engine.interface import SpeechRequest, Voices
from tts_engine.worker import protocol
from tts_engine.worker.process import supervise
from tts_engine.worker.server import WorkerServer
from tts_engine.worker.watchdog import Watchdog

WORKER = """
import sys, threading, time
from pathlib import Path
from tests.support.doubles import ToneBackend
from tts_engine.worker.process import run_worker

print("a wrapper's banner", "x" * 100_000, end="", flush=True)

class Troubled(ToneBackend):
    def step(self, jobs):
        if "jam" in jobs[0].piece.text:
            threading.Event().wait()
        if "toil" in jobs[0].piece.text and not self.steps:
            end = time.monotonic() + 2.5
            while time.monotonic() < end:  # a fifth of a core
                if time.monotonic() % 0.05 > 0.01:
                    time.sleep(0.005)
        return super().step(jobs)

def load():
    print("a chatty library")
    return Troubled()

sys.exit(run_worker(load, Path(sys.argv[1])))
"""
PARENT = """
import asyncio, sys
from tts_engine.worker.process import supervise

async def main():
    async with supervise([sys.executable, "-c", sys.argv[1]]) as worker:
        await worker.ready()
        print(worker.pid, flush=True)
        await asyncio.sleep(60)

asyncio.run(main())
"""
ANY = {"request": protocol.dump_request(SpeechRequest())}


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


async def speaks(client):
    try:
        return await speak_whole(client, SpeechRequest(), "Hi.")
    except Unavailable:
        return None


@pytest.mark.parametrize("fault", ["killed", "failed step"])
async def test_a_dead_worker_fails_its_utterances_and_is_replaced(fault):
    async with supervise([sys.executable, "-c", WORKER]) as worker:
        with pytest.raises(Unavailable):
            await worker.client.status()
        await worker.ready()
        first = worker.pid
        with pytest.raises(WorkerLost):
            async with worker.client.speak(SpeechRequest()) as utterance:
                utterance.add_text("explode at once." if fault == "failed step" else "Hello there.")
                async for _ in utterance:
                    if fault == "killed" and worker.pid == first and psutil.pid_exists(first):
                        os.kill(first, signal.SIGKILL)
        await until(lambda: worker.pid != first)
        await until(lambda: speaks(worker.client))
    assert not psutil.pid_exists(worker.pid)


@pytest.mark.parametrize("fault", ["frozen", "stuck step"])
async def test_a_hung_worker_loses_its_utterances_and_is_replaced(fault, monkeypatch, caplog):
    monkeypatch.setattr("sayline_core.supervisor._PROBE_EVERY_S", 0.05)
    monkeypatch.setattr("sayline_core.supervisor._PROBE_TIMEOUT_S", 0.3)
    async with supervise([sys.executable, "-c", WORKER]) as worker:
        await worker.ready()
        first, client = worker.pid, WorkerClient(worker.client.address, timeout_s=2.0)
        with pytest.raises(WorkerLost, match=r"stuck|stopped answering"):
            async with closing(client), client.speak(SpeechRequest()) as utterance:
                if fault == "frozen":
                    os.kill(first, signal.SIGSTOP)
                utterance.add_text("Now jam.")
                await anext(aiter(utterance))
        with monkeypatch.context() as patch:
            patch.setattr("sayline_core.supervisor._HUNG_AFTER_S", 0)
            await until(lambda: "has hung" in caplog.text)
        await until(lambda: worker.pid != first)
        await until(lambda: speaks(worker.client))
        assert not psutil.pid_exists(first)


async def test_a_slow_step_is_not_taken_for_a_hung_one():
    async with supervise([sys.executable, "-c", WORKER]) as worker:
        await worker.ready()
        client = WorkerClient(worker.client.address, timeout_s=2.0)
        async with closing(client):
            assert await speak_whole(client, SpeechRequest(), "Now toil.")


@pytest.mark.parametrize(
    ("on_gpu", "cpu_share", "stuck_after_s"),
    [(False, 0.0, 1.5), (False, 0.05, 301.0), (True, 1.0, 1.5)],
)
def test_a_step_is_at_work_while_it_computes_on_a_cpu(on_gpu, cpu_share, stuck_after_s):
    watchdog, seconds = Watchdog(on_gpu=on_gpu), 0.0
    while not watchdog.stuck:
        watchdog.observe(0.5, moved=False, cpu_s=0.5 * cpu_share)
        seconds += 0.5
    assert seconds == stuck_after_s
    watchdog.observe(0.5, moved=True, cpu_s=0.0)
    assert not watchdog.stuck


async def test_a_file_that_waits_long_for_a_slot_is_not_given_up_on(monkeypatch):
    monkeypatch.setattr("tts_engine.worker.server._KEEPALIVE_EVERY_S", 0.05)
    async with worker_in_process(ToneBackend(slots=1)) as patient:
        client = WorkerClient(patient.address, timeout_s=1.5)
        async with closing(client), client.speak(SpeechRequest(delivery="file")) as file:
            async with patient.speak(SpeechRequest()):
                file.add_text("Hi.")
                file.end_text()
                reading = asyncio.create_task(anext(aiter(file)))
                await asyncio.wait([reading], timeout=1.7)
                assert not reading.done()
            await reading


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can signal an orphan")
async def test_a_frozen_worker_does_not_outlive_a_parent_that_is_killed():
    parent = await asyncio.create_subprocess_exec(
        sys.executable, "-c", PARENT, WORKER, stdout=asyncio.subprocess.PIPE
    )
    worker = psutil.Process(int(await parent.stdout.readline()))
    try:
        worker.suspend()
        parent.kill()
        await until(lambda: is_gone(worker))
    finally:
        with suppress(psutil.NoSuchProcess):
            worker.kill()
        await parent.wait()


async def test_a_worker_that_dies_while_loading_is_not_tried_again():
    async with supervise([sys.executable, "-c", "raise SystemExit(3)"]) as worker:
        with pytest.raises(ModelError, match="status 3"):
            await worker.ready()


@pytest.fixture
async def http():
    async with (
        Engine(ToneBackend(slots=1)).running() as engine,
        TestClient(TestServer(WorkerServer(engine).private_app())) as client,
    ):
        yield client


async def test_refusals_come_before_the_upgrade(http):
    async with http.ws_connect("/speak", params=ANY):
        for params, status in [(ANY, 503), ({"request": "[]"}, 400), ({}, 400)]:
            with pytest.raises(aiohttp.WSServerHandshakeError) as refusal:
                await http.ws_connect("/speak", params=params)
            assert refusal.value.status == status


@pytest.mark.parametrize("message", ["nonsense", "[]", '{"texts": [5]}', '{"played": "x"}', "null"])
async def test_a_malformed_message_ends_the_utterance_with_an_error(http, message):
    async with http.ws_connect("/speak", params=ANY) as socket:
        await socket.send_str(message)
        assert (await socket.receive_json(timeout=10))["code"] == "invalid_request"
    assert (await (await http.get("/status")).json())["active_requests"] == 0


async def test_a_close_is_answered_once_the_model_has_let_go(monkeypatch):
    monkeypatch.setattr("tts_engine.worker.server._CLOSE_TIMEOUT_S", 30)
    backend = ToneBackend()
    backend.gate.clear()
    async with (
        Engine(backend).running() as engine,
        TestClient(TestServer(WorkerServer(engine).private_app())) as http,
    ):
        socket = await http.ws_connect("/speak", params=ANY)
        await socket.send_json({"texts": ["Hello there."], "end": True})
        await until(lambda: backend.steps)
        closing = asyncio.create_task(socket.close())
        await asyncio.wait([closing], timeout=0.2)
        waited = not closing.done()
        backend.gate.set()
        await closing
        assert waited
        assert (socket.close_code, (await engine.status()).active_requests) == (1000, 0)


async def test_the_longest_description_reaches_the_engine():
    backend, description = ToneBackend(), "𝕒 " + "𝕒" * 498
    backend.voices = Voices(["440"], described=True)
    params = {"request": protocol.dump_request(SpeechRequest(description))}
    async with (
        Engine(backend).running() as engine,
        TestClient(TestServer(WorkerServer(engine).private_app())) as http,
        http.ws_connect("/speak", params=params),
    ):
        assert [stream.request.voice for stream in engine._utterances] == [description]
