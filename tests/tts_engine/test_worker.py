import asyncio
import os
import signal
import sys

import aiohttp
import psutil
import pytest
from aiohttp.test_utils import TestClient, TestServer

from tests.support.doubles import ToneBackend, until
from tests.support.servers import worker_in_process
from tts_engine.engine import Engine
from tts_engine.interface import ModelError, SpeechRequest, Unavailable, Voices
from tts_engine.whole import speak_whole
from tts_engine.worker import protocol
from tts_engine.worker.process import supervise
from tts_engine.worker.server import worker_app

WORKER = """
import sys
from pathlib import Path
from tests.support.doubles import ToneBackend
from tts_engine.worker.process import run_worker

print("a wrapper's banner", "x" * 100_000, end="", flush=True)

def load():
    print("a chatty library")
    return ToneBackend()

sys.exit(run_worker(load, Path(sys.argv[1])))
"""
ANY = {"request": protocol.dump_request(SpeechRequest())}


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
        with pytest.raises(Unavailable):
            async with worker.client.speak(SpeechRequest()) as utterance:
                utterance.add_text("explode at once." if fault == "failed step" else "Hello there.")
                async for _ in utterance:
                    if fault == "killed" and worker.pid == first and psutil.pid_exists(first):
                        os.kill(first, signal.SIGKILL)
        await until(lambda: worker.pid != first)
        await until(lambda: speaks(worker.client))
    assert not psutil.pid_exists(worker.pid)


async def test_a_silent_worker_is_given_up_on_but_not_while_text_trickles_in(monkeypatch):
    monkeypatch.setattr("tts_engine.worker.client._SILENCE_TIMEOUT_S", 1.0)
    async with supervise([sys.executable, "-c", WORKER]) as worker:
        await worker.ready()
        async with worker.client.speak(SpeechRequest()) as utterance:
            reading = asyncio.create_task(anext(aiter(utterance)))
            for _ in range(25):
                utterance.add_text(" ")
                await asyncio.sleep(0.1)
            assert not reading.done()
            with pytest.raises(Unavailable, match="stopped answering"):
                await reading


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("tts_engine.worker.client._SILENCE_TIMEOUT_S", 1.0)
    monkeypatch.setattr("tts_engine.worker.server._REASSURE_EVERY_S", 0.05)


async def test_a_file_that_waits_long_for_a_seat_is_not_given_up_on(impatient):
    async with (
        worker_in_process(ToneBackend(seats=1)) as client,
        client.speak(SpeechRequest(delivery="file")) as file,
    ):
        async with client.speak(SpeechRequest()):
            file.add_text("Hi.")
            file.end_text()
            reading = asyncio.create_task(anext(aiter(file)))
            await asyncio.wait([reading], timeout=1.5)
            assert not reading.done()
        await reading


async def test_a_worker_whose_step_hangs_is_given_up_on(impatient):
    backend = ToneBackend()
    backend.gate.clear()
    async with worker_in_process(backend) as client:
        with pytest.raises(Unavailable, match="stopped answering"):
            await speak_whole(client, SpeechRequest(), "Hi.")
        backend.gate.set()


async def test_a_worker_that_dies_while_loading_is_not_tried_again():
    async with supervise([sys.executable, "-c", "raise SystemExit(3)"]) as worker:
        with pytest.raises(ModelError, match="status 3"):
            await worker.ready()


@pytest.fixture
async def http():
    async with (
        Engine(ToneBackend(seats=1)).running() as engine,
        TestClient(TestServer(worker_app(engine))) as client,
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
        TestClient(TestServer(worker_app(engine))) as http,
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
        TestClient(TestServer(worker_app(engine))) as http,
        http.ws_connect("/speak", params=params),
    ):
        assert [stream.request.voice for stream in engine._utterances] == [description]
