"""`sayline worker`, the assembly, and the shipped haproxy.cfg under the real HAProxy."""

import asyncio
import json
import os
import re
import shutil
import signal
import socket
from contextlib import AsyncExitStack

import numpy as np
import psutil
import pytest

from sayline.app.gpus import card_environments
from sayline.app.speech_engines import connected_engines, running_engines
from sayline.bench.commands import SHIPPED_HAPROXY_CONFIG
from sayline.bench.fleet import run, tones
from sayline.bench.fleet.caller import Hearing, calling
from sayline.bench.fleet.cluster import running_cluster
from sayline.bench.programs import Program
from sayline.cli.main import main
from sayline.preflight.cards import Gpu
from sayline.settings.options import Settings, UsageError
from sayline_core.errors import Unavailable, WorkerLost
from tests.support.doubles import ToneBackend, until
from tests.support.servers import SAYLINE, get
from tests.support.workers import closing, tcp_worker
from tts_engine.client.whole import speak_through
from tts_engine.client.worker_client import WorkerClient
from tts_engine.interface import SpeechRequest

WORDS = tones.WORDS[:12]


@pytest.mark.skipif(not shutil.which("haproxy"), reason="needs haproxy")
async def test_a_fleet_behind_haproxy():
    async with running_cluster(SHIPPED_HAPROXY_CONFIG, nodes=2) as cluster:
        trials = [(run.fill, WORDS[:6]), (run.kill, WORDS), (run.freeze, WORDS)]
        for trial, words in [*trials, (run.roll, WORDS[:4])]:
            await cluster.settle()
            found = await trial(cluster, words)
            outcome = found["as_planned"], found["failed"], found["skipped_words"]
            assert outcome == (True, 0, 0), f"{trial.__name__}: {found}"
        await check_that_requests_find_their_call(cluster)
        for program in (*cluster.workers, *cluster.nodes, cluster.haproxy):
            log = program.log.read_text()
            assert "Traceback" not in log and cluster.secret not in log, log


async def check_that_requests_find_their_call(cluster):
    async def reaches(call):
        for _ in range(3):
            assert (await get(cluster.http, f"/v1/calls/{call.id}"))["id"] == call.id
            listing = await get(cluster.http, f"/v1/calls?call_id={call.id}")
            assert call.id in [each["id"] for each in listing["data"]]

    async with AsyncExitStack() as stack:
        calls = {}
        async with asyncio.timeout(60):
            while len(calls) < 2:
                call = await stack.enter_async_context(calling(cluster.http))
                calls[call.id.split("_")[1]] = call
                await reaches(call)
        assert (await cluster.http.get("/v1/calls/call_elsewhere_0_ab")).status == 404

        seen = len(cluster.haproxy.log.read_text())
        cluster.nodes[0].send(signal.SIGTERM)
        await until(lambda: "media/media-0 is DOWN" in cluster.haproxy.log.read_text()[seen:])
        await reaches(calls["media-0"])
        for _ in range(2):
            assert "_media-1_" in (await stack.enter_async_context(calling(cluster.http))).id
    assert await asyncio.wait_for(cluster.nodes[0].process.wait(), 60) == 0


def test_the_benchmark_hears_a_word_that_is_missing_cut_or_said_twice():
    def heard(pcm):
        windows = [tones.word_in(each) for each in np.split(pcm, len(pcm) // 480)]
        hearing = Hearing(["alfa", "bravo", "charlie"], windows)
        return hearing.skipped, hearing.repeated

    assert heard(tones.speak("alfa bravo charlie")) == (0, 0)
    assert heard(tones.speak("alfa charlie")) == (1, 0)
    assert heard(tones.speak("alfa bravo charlie")[:-2400]) == (1, 0)
    assert heard(tones.speak("alfa bravo alfa bravo charlie")) == (0, 2)


@pytest.fixture
async def tone_engine():
    async with tones.tone_server() as url:
        yield {"engine": "openai", "engine_url": url, "engine_voices": ({"tones": {}},)}


async def test_a_worker_drains_only_until_its_deadline(tone_engine, tmp_path):
    flags = f"--engine openai --engine-url {tone_engine['engine_url']} --drain-timeout 0"
    worker = Program([*SAYLINE, "worker", *flags.split()], os.environ, tmp_path / "log")
    await worker.start()
    try:
        await until(lambda: "Ready" in worker.log.read_text(), timeout=120)
        await worker.learn_address()
        (engine,) = psutil.Process(worker.process.pid).children()
        async with closing(WorkerClient(f"http://{worker.address}")) as client:
            with pytest.raises(WorkerLost):
                async with client.speak(SpeechRequest()) as utterance:
                    assert await worker.stop(signal.SIGTERM) == 0
                    await anext(aiter(utterance))
        assert not engine.is_running()
    finally:
        await worker.stop()


def test_a_worker_needs_a_secret_off_loopback_and_a_free_port(capsys):
    assert main(["worker", "--host", "0.0.0.0"]) == 2
    assert "Give --worker-secret" in capsys.readouterr().err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["worker", "--port", str(taken.getsockname()[1])]) == 2
    assert "Cannot listen" in capsys.readouterr().err


async def test_each_card_has_a_worker_that_other_processes_can_use(tone_engine, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    settings = Settings(**tone_engine, gpus="all", max_streams=1)
    async with running_engines(settings) as engines:
        addresses = json.loads(json.dumps(engines.addresses()))
        await engines.ready()
        processes = [psutil.Process(worker.pid) for worker in engines.workers]
        assert [each.environ()["CUDA_VISIBLE_DEVICES"] for each in processes] == ["3", "5"]
        async with connected_engines(addresses, settings) as elsewhere:
            await elsewhere.ready()
            status = await elsewhere.synthesizer.status()
            assert [each.name for each in status.workers] == ["gpu0", "gpu1"]

            # With both gone, the speech has to wait for one to be started again.
            text, spans = tones.text_of(WORDS), []
            async for chunk in speak_through(elsewhere.synthesizer, SpeechRequest(), text):
                spans.append(chunk.span)
                while processes:
                    processes.pop().kill()
            assert spans[-1][1] == len(text)


def test_cards_are_counted_as_nvidia_smi_lists_them(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sayline.preflight.cards.find_gpu", Gpu)
    with pytest.raises(UsageError, match="no card"):
        card_environments("all")
    listing = "GPU 0: Tesla T4 (UUID: GPU-aa)\nGPU 1: Tesla T4 (UUID: GPU-bb)"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert card_environments("1") == {"gpu1": {"CUDA_VISIBLE_DEVICES": "GPU-bb"}}
    with pytest.raises(UsageError, match="card 2, but the last is 1"):
        card_environments("0,2")


async def test_a_server_starts_before_its_workers_and_then_checks_its_fallback_voice():
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        port = held.getsockname()[1]
        settings = Settings(worker=(f"http://127.0.0.1:{port}",), fallback_voice="nobody")
        async with running_engines(settings) as engines:
            ready = asyncio.create_task(engines.ready())
            with pytest.raises(Unavailable):
                await engines.synthesizer.status()
            assert not (engines.workers or ready.done())
            async with tcp_worker(ToneBackend(), port=port):
                with pytest.raises(UsageError, match=r"--fallback-voice .* choose from 440, 1000"):
                    await ready


def test_the_deployments_set_only_options_that_there_are():
    files = [path for path in SHIPPED_HAPROXY_CONFIG.parent.rglob("*") if path.is_file()]
    named = {name for path in files for name in re.findall(rb"\bSAYLINE_(\w+)", path.read_bytes())}
    assert len(named) > 10
    assert {name.decode().lower() for name in named} <= vars(Settings()).keys()
