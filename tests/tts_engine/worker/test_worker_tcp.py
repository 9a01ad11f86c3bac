"""A worker as other machines meet it, and a client that meets something else."""

import asyncio
import json
import logging
import random

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from sayline_core.errors import EngineError, WorkerLost
from tests.support.contract import idle
from tests.support.doubles import ToneBackend, until
from tests.support.speaking import speak_whole
from tests.support.workers import closing, tcp_worker
from tts_engine.client.worker_client import WorkerClient
from tts_engine.interface import Reference, SpeechRequest, Voices
from tts_engine.worker import protocol

SECRET = "open sésame"
PROOF = {"Authorization": f"Bearer {SECRET}"}
ANY = {"request": protocol.dump_request(SpeechRequest())}
ODD = [
    None,
    True,
    False,
    -1,
    0,
    7,
    2**70,
    1.5,
    float("nan"),
    "",
    "440",
    "\ud800",
    "../../etc",
    "x" * 2000,
]
ODD += [[], [[]], [-1], ["a"], [1] * 65, {}, {"a": 1}]


class Strict(ToneBackend):
    """Fails its step, as a real model would, on a value of the wrong kind."""

    def __init__(self):
        super().__init__()
        self.voices = Voices(["440"], cloners=["tone"])

    def clone(self, reference, pcm):
        assert "/" not in reference.digest
        return reference.transcript.lower(), int(pcm[0])

    def step(self, jobs):
        for job in jobs:
            assert 0 <= (job.first_chunk_frames or 0) <= 1000
            assert all(type(each) is int for each in job.stop_token_ids)
            assert isinstance(job.language or "", str)
            job.piece.text.encode()
            object.__setattr__(job, "voice", "440")
        return super().step(jobs)


@pytest.fixture
async def worker():
    async with tcp_worker(Strict(), SECRET) as worker:
        yield worker


@pytest.fixture
async def http(worker):
    async with aiohttp.ClientSession(worker.url, timeout=aiohttp.ClientTimeout(20)) as http:
        yield http


@pytest.mark.parametrize("path", ["/status", "/speak"])
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 401),
        ({"Authorization": "Bearer open"}, 401),
        ({"Authorization": SECRET}, 401),
        (PROOF | {"Origin": "http://localhost"}, 403),
        (PROOF | {protocol.VERSION_HEADER: "0"}, 503),
    ],
)
async def test_only_a_server_with_the_secret_gets_in(http, path, headers, status):
    assert (await http.get(path, params=ANY, headers=headers)).status == status


async def test_nobody_can_drain_it_from_outside(http):
    assert (await http.post("/drain", headers=PROOF)).status == 404


async def test_a_client_is_told_that_its_secret_is_wrong(worker):
    async with closing(WorkerClient(worker.url, "guess")) as client:
        for attempt in (client.status(), speak_whole(client, SpeechRequest(), "Hi.")):
            with pytest.raises(WorkerLost, match="--worker-secret"):
                await attempt


async def test_health_and_metrics_need_no_secret_and_a_full_worker_is_healthy(http):
    sockets = [await http.ws_connect("/speak", params=ANY, headers=PROOF) for _ in range(4)]
    assert (await http.get("/speak", params=ANY, headers=PROOF)).status == 503
    assert (await http.get("/health")).status == 200
    lines = (await (await http.get("/metrics")).text()).splitlines()
    assert {"sayline_engine_seats_used 4", "sayline_engine_seats 4"} <= set(lines)
    await asyncio.gather(*(socket.close() for socket in sockets))


async def test_draining_refuses_new_speech_and_waits_for_the_old(worker, http):
    async with (
        closing(WorkerClient(worker.url, SECRET)) as client,
        TestClient(TestServer(worker.worker_server.private_app())) as private,
    ):
        async with client.speak(SpeechRequest()) as utterance:
            draining = asyncio.ensure_future(private.post("/drain"))

            async def is_unhealthy():
                return (await http.get("/health")).status == 503

            await until(is_unhealthy)
            with pytest.raises(WorkerLost, match="shutting down"):
                await speak_whole(client, SpeechRequest(), "No.")
            utterance.add_text("Yes.")
            utterance.end_text()
            assert [chunk.span async for chunk in utterance][-1][1] == 4
            assert not draining.done()
        assert (await draining).status == 204


async def test_a_client_that_has_hung_loses_its_slot_and_a_quiet_one_does_not(
    worker, http, monkeypatch
):
    monkeypatch.setattr("tts_engine.worker.server._SILENCE_TIMEOUT_S", 1.5)
    monkeypatch.setattr("tts_engine.client.utterance._KEEPALIVE_EVERY_S", 0.01)
    async with closing(WorkerClient(worker.url, SECRET)) as client, client.speak(SpeechRequest()):
        async with http.ws_connect("/speak", params=ANY, headers=PROOF) as hung:
            await until(lambda: len(worker.engine._utterances) == 1)
            assert all([message.json() == {"type": "waiting"} async for message in hung])
        assert (await client.status()).active_requests == 1


def odd_request(rng):
    reference = Reference("digest", "Words.", None) if rng.random() < 0.4 else None
    fields = json.loads(protocol.dump_request(SpeechRequest(reference=reference)))
    for _ in range(rng.choice([0, 1, 1, 2])):
        part = rng.choice([p for p in (fields, *fields.values()) if p and isinstance(p, dict)])
        part[rng.choice([*part, "load"])] = rng.choice(ODD)
    text = json.dumps(fields)
    return rng.choice([text] * 8 + [text[: rng.randrange(len(text))], "[" * 5000])


def odd_message(rng):
    good = {"texts": ["Hi there. ", "More."], "played": 9000, "end": rng.random() < 0.3}
    odd = {rng.choice(list(good)): rng.choice([*ODD, ["\ud800 so."]])}
    noise = rng.randbytes(rng.choice([0, 1, 2, 481]))
    return rng.choice(
        [*map(json.dumps, (good, good | odd, odd, rng.choice(ODD))), noise, "[" * 5000]
    )


@pytest.mark.parametrize("seed", range(2))
async def test_no_request_or_message_harms_the_worker(worker, http, caplog, seed):
    rng, admitted = random.Random(seed), 0
    await http.get("/health", headers={"Connection": "close"})
    await until(lambda: not worker.server.runner.server.connections)
    tasks = len(asyncio.all_tasks())
    for _ in range(150):
        try:
            params = {"request": odd_request(rng)}
            socket = await http.ws_connect("/speak", params=params, headers=PROOF)
        except aiohttp.WSServerHandshakeError as refusal:
            assert refusal.status in (400, 503)
            continue
        admitted += 1
        for message in [odd_message(rng) for _ in range(rng.randrange(4))]:
            await (socket.send_str if isinstance(message, str) else socket.send_bytes)(message)
        await asyncio.sleep(rng.choice([0, 0.003]))
        await socket.close() if rng.random() < 0.7 else socket._response.close()
    await http.close()
    await idle(worker.engine)
    await until(lambda: len(asyncio.all_tasks()) <= tasks)
    assert admitted > 30
    assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []


async def test_half_a_character_does_not_reach_the_model(worker):
    async with closing(WorkerClient(worker.url, SECRET)) as client:
        chunks = await speak_whole(client, SpeechRequest(normalize=False), "A \ud800 b.")
    assert chunks[-1].span[1] == 6


async def test_whatever_a_false_worker_sends_is_an_error_of_speech():
    rng = random.Random(0)

    def nonsense():
        kind = rng.choice(["error", "notice", "reference", *ODD])
        return json.dumps(rng.choice([{"type": kind}, {"type": kind, "code": []}, kind]))

    async def answer(request):
        if request.path == "/status" or rng.random() < 0.3:
            headers = {protocol.ERROR_HEADER: nonsense()[:100]}
            return web.Response(status=rng.choice([200, 503]), text=nonsense(), headers=headers)
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await (socket.send_str(nonsense()) if rng.random() < 0.6 else socket.send_bytes(bytes(41)))
        return socket

    app = web.Application()
    app.router.add_get("/{any}", answer)
    async with TestServer(app) as server, closing(WorkerClient(str(server.make_url("")))) as client:
        for _ in range(60):
            with pytest.raises(WorkerLost):
                await client.status()
            with pytest.raises(EngineError):
                await speak_whole(client, SpeechRequest(), "Hi.")
