"""What holds for every request: admission, failure, cancelling and the record."""

import asyncio
import errno
import io
import json
import socket
from contextlib import asynccontextmanager

import aiohttp
import pytest

from sayline.app.http_server import running_server
from sayline.settings.options import Settings
from signaling.speech import replies, requests, synthesis
from tests.support.doubles import until
from tests.support.servers import get, tone_server
from tests.support.speech import ENDLESS, THREE, goes_idle, pcm_of, reaches
from tts_engine.engine import waiting_line
from tts_engine.engine.engine import Engine

KINDS = [{}, {"stream": False}, {"stream_format": "sse"}]


def post(http, text, **fields):
    """A task, since the reply waits for audio."""
    body = {"input": text, "request_id": "it", "response_format": "pcm"} | fields
    return asyncio.ensure_future(http.post("/v1/audio/speech", json=body))


@asynccontextmanager
async def raw_request(http, version="1.1", **fields):
    """A connection that has sent a request, and takes in little that it is not asked to."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", http._base_url.port))
    reader, writer = await asyncio.open_connection(sock=connection, limit=1024)
    body = json.dumps({"request_id": "it", "response_format": "pcm"} | fields)
    head = f"POST /v1/audio/speech HTTP/{version}\r\nHost: localhost\r\n"
    writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    try:
        yield reader
    finally:
        writer.close()


async def test_a_request_goes_through_its_states(http, backend):
    backend.gate.clear()
    backend.silent = True
    ahead = post(http, "Hi", request_id="ahead")
    await until(lambda: backend.held)
    waiting = post(http, ENDLESS)
    assert (await reaches(http, "it", "queued"))["timings"]["prefill_ms"] == 0
    backend.gate.set()
    await ahead
    await reaches(http, "it", "prefill")
    assert not waiting.done()
    backend.silent = False
    response = await waiting
    assert (await reaches(http, "it", "streaming"))["timings"]["prefill_ms"] > 0
    response.close()
    assert (await reaches(http, "it", "cancelled"))["reason"] == "disconnected"


async def test_the_record_has_figures_and_no_text(http):
    pcm = await pcm_of(http, "He rambles", request_id="it", voice="1000")
    await post(http, "It breaks", stream=False, request_id="other")
    other, record = (await get(http, "/v1/requests"))["data"]
    assert record == await get(http, "/v1/requests/it")
    assert (other["state"], other["reason"]) == ("failed", "synthesis_failed")
    assert "breaks" not in str(other) and "rambles" not in str(record)
    timings = record.pop("timings")
    assert timings.pop("total_ms") == pytest.approx(sum(timings.values()), abs=0.3)
    assert record.pop("created") > 1_700_000_000
    assert record == {
        "id": "it",
        "state": "completed",
        "reason": None,
        "warnings": ["length_guard"],
        "voice": "1000",
        "characters": 10,
        "audio_s": len(pcm) / 24000,
        "usage": {"input_tokens": 3, "output_tokens": 35, "total_tokens": 38},
    }
    assert (await (await http.delete("/v1/requests/it")).json())["state"] == "completed"


async def test_the_history_is_bounded_but_keeps_what_is_running(http, monkeypatch):
    monkeypatch.setattr(requests, "HISTORY", 2)
    running = await post(http, ENDLESS)
    for id in "abc":
        await pcm_of(http, "Hi", request_id=id)
    assert [r["id"] for r in (await get(http, "/v1/requests"))["data"]] == ["it", "c", "b"]
    assert (await http.get("/v1/requests/a")).status == 404
    assert (await http.delete("/v1/requests/a")).status == 404
    assert (await post(http, "The same id")).status == 409
    running.close()


@pytest.mark.parametrize("kind", KINDS)
async def test_a_full_server_says_so_before_any_200(http, backend, kind, monkeypatch):
    monkeypatch.setattr(waiting_line, "REQUEST_TIMEOUT_S", 0)
    running = [await post(http, ENDLESS, request_id=f"r{n}") for n in range(backend.slots)]
    refused = await post(http, "Hi", **kind)
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    assert (await refused.json())["error"]["code"] == "overloaded"
    for response in running:
        response.close()
    await goes_idle(http, backend)
    assert (await post(http, "Hi", **kind)).status == 200


async def test_requests_wait_their_turn_and_one_that_leaves_frees_its_place(http, backend):
    async def queued(count):
        return (await get(http, "/v1/stats"))["queued_requests"] == count

    running = [await post(http, ENDLESS, request_id=f"r{n}") for n in range(backend.slots)]
    async with raw_request(http, input="Dropped.", request_id="dropped"):
        await until(lambda: queued(1))
        following = post(http, "Hi")
        await until(lambda: queued(2))
    assert (await reaches(http, "dropped", "cancelled"))["reason"] == "disconnected"
    await until(lambda: queued(1))
    running.pop().close()
    assert (await following).status == 200
    assert "Dropped." not in [job.piece.text for job in backend.started]
    for response in running:
        response.close()


async def test_voices_are_still_listed_while_the_engine_is_down():
    async with tone_server() as http:
        lists = {p: await get(http, p) for p in ("/v1/voices", "/v1/audio/voices", "/speakers")}
        await post(http, "It will explode now.", stream=False)
        assert (await http.get("/health")).status == 503
        assert {path: await get(http, path) for path in lists} == lists


@pytest.mark.parametrize("kind", KINDS)
async def test_a_failure_before_any_audio_gets_a_true_status(http, backend, kind):
    backend.silent = True
    response = await post(http, "It breaks", **kind)
    assert (response.status, response.headers["X-Request-ID"]) == (500, "it")
    assert (await response.json())["error"]["code"] == "synthesis_failed"


@pytest.mark.parametrize("word", ["breaks", "mute"])
async def test_a_later_failure_is_never_a_short_success(http, word):
    text = f"This is fine. This {word} here. So is this."
    assert (await post(http, text, stream=False)).status == 500
    for format in ("pcm", "mp3"):
        response = await post(http, text, response_format=format)
        assert response.status == 200
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
        assert (await get(http, "/v1/requests/it"))["state"] == "failed"


async def test_failed_events_end_with_the_error_and_no_last_chunk(http):
    async with raw_request(http, input="Fine. It breaks", stream_format="sse") as reader:
        reply = await reader.read()
    assert json.loads(reply.rpartition(b"data: ")[2])["error"]["code"] == "synthesis_failed"
    assert b"speech.audio.done" not in reply


async def test_a_failure_over_http_1_0_is_a_reset(http):
    async with raw_request(http, "1.0", input="Fine.") as reader:
        assert (await reader.read()).startswith(b"HTTP/1.0 200")
    async with raw_request(http, "1.0", input="Fine. It breaks") as reader:
        with pytest.raises(ConnectionResetError):
            await reader.read()


@pytest.mark.parametrize("kind", KINDS)
async def test_a_disconnect_cancels_while_nothing_is_written(http, backend, kind):
    backend.gate.clear()
    async with raw_request(http, input=THREE, **kind):
        await until(lambda: backend.held)
    assert (await reaches(http, "it", "cancelled"))["reason"] == "disconnected"
    backend.gate.set()
    await goes_idle(http, backend)
    assert backend.steps == 1


@pytest.mark.parametrize("format", ["pcm", "opus"])
async def test_delete_stops_a_stream_and_breaks_it(http, backend, format):
    response = await post(http, ENDLESS, response_format=format, speed=1.1)
    record = await (await http.delete("/v1/requests/it")).json()
    assert (record["state"], record["reason"]) == ("cancelled", "request_cancelled")
    with pytest.raises(aiohttp.ClientPayloadError):
        await response.read()
    await goes_idle(http, backend)


async def test_delete_stops_a_whole_file_and_the_sdk_is_told_not_to_retry(http, backend):
    waiting = post(http, ENDLESS, stream=False, response_format="mp3")
    await reaches(http, "it", "streaming")
    await http.delete("/v1/requests/it")
    response = await waiting
    assert (response.status, response.headers["X-Should-Retry"]) == (409, "false")
    await goes_idle(http, backend)


async def test_timeout_sec_cancels(http, backend):
    backend.gate.clear()
    assert (await post(http, THREE, timeout_sec=0.05)).status == 504
    assert (await reaches(http, "it", "cancelled"))["reason"] == "deadline_exceeded"
    backend.gate.set()
    await goes_idle(http, backend)


async def test_a_client_that_does_not_read_holds_the_engine_back_and_is_dropped(
    http, backend, monkeypatch
):
    monkeypatch.setattr(synthesis, "READER_TIMEOUT_S", 0.1)
    async with raw_request(http, input=ENDLESS):
        record = await reaches(http, "it", "cancelled")
    assert record["reason"] == "slow_reader"
    assert record["audio_s"] < 15
    await goes_idle(http, backend)


async def test_a_player_may_stop_reading_while_it_has_audio(http, monkeypatch):
    monkeypatch.setattr(synthesis, "READER_TIMEOUT_S", 0.05)
    async with raw_request(http, input=ENDLESS) as reader:
        await reader.readexactly(60 * 48000)
        await asyncio.sleep(0.5)
        await reader.readexactly(20 * 48000)


async def test_a_full_disk_fails_the_file(backend, monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(replies, "TemporaryFile", Full)
    async with tone_server(backend) as http:
        for format in ("wav", "mp3"):
            assert (await post(http, THREE, stream=False, response_format=format)).status == 500
            await goes_idle(http, backend)


async def test_shutting_down_ends_streams_and_sockets(backend):
    async with Engine(backend).running() as engine, aiohttp.ClientSession() as http:
        async with running_server(Settings(port=0), engine) as url:
            response = await http.post(f"{url}/predict", json={"prompt": ENDLESS})
            idle = await http.ws_connect(f"{url}/v1/audio/stream")
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
        assert (await idle.receive()).data == aiohttp.WSCloseCode.GOING_AWAY
        await until(lambda: not backend.held)
