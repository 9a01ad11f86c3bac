import asyncio
import time

import aiohttp
import pytest

from sayline.bench.simulators.webrtc_caller import Caller, dial
from tests.support.doubles import ToneBackend, until
from tests.support.servers import get, tone_server

SDP = {"Content-Type": "application/sdp"}


@pytest.fixture
async def http():
    async with tone_server() as http:
        yield http


@pytest.fixture
async def offer():
    caller = Caller()
    yield await caller.offer()
    await caller.close()


async def refusal(response):
    error = (await response.json())["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return response.status, error["code"]


async def test_a_whip_style_call_from_offer_to_hang_up(http):
    caller = Caller()
    created = await http.post("/v1/calls", data=await caller.offer(), headers=SDP)
    assert (created.status, created.content_type) == (201, "application/sdp")
    await caller.accept(await created.text())
    path = created.headers["Location"]
    assert path == f"/v1/calls/{(await caller.expect('call.started'))['call_id']}"
    (listed,) = (await get(http, "/v1/calls"))["data"]
    assert (listed["state"], listed["id"]) == ("active", (await get(http, path))["id"])
    assert (await get(http, "/v1/stats"))["active_calls"] == 1

    assert (await http.delete(path)).status == 200
    assert (await caller.expect("call.ended"))["reason"] == "hangup"
    assert await refusal(await http.get(path)) == (404, "call_not_found")
    assert await get(http, "/v1/calls") == {"data": []}
    await caller.close()


async def test_the_time_to_first_audio_runs_from_the_say_to_the_first_packet():
    backend = ToneBackend()
    async with tone_server(backend) as http, dial(http) as caller:
        backend.gate.clear()
        began = time.monotonic()
        await http.post(f"/v1/calls/{caller.id}/say", json={"text": "Hello."})
        await asyncio.sleep(0.1)
        backend.gate.set()
        started = await caller.expect("speech.started")
        assert 100 <= started["ttfa_ms"] <= round((time.monotonic() - began) * 1000)


async def test_a_back_end_can_say_and_interrupt(http):
    async with dial(http) as caller:
        path = f"/v1/calls/{caller.id}"
        said = await http.post(f"{path}/say", json={"text": "word " * 100})
        speech_id = (await said.json())["id"]
        assert said.status == 202
        await caller.expect("speech.started", id=speech_id)
        assert (await get(http, path))["speech"]["id"] == speech_id
        assert (await get(http, "/v1/stats"))["active_requests"] == 1
        assert (await http.post(f"{path}/interrupt")).status == 200
        assert (await caller.expect("speech.ended", id=speech_id))["reason"] == "cancelled"

        bad = await http.post(f"{path}/say", json={"text": "Hi.", "top_p": 7})
        assert (bad.status, (await bad.json())["error"]["param"]) == (400, "top_p")


async def test_the_event_socket_mirrors_the_data_channel(http):
    async with dial(http) as caller, http.ws_connect(f"/v1/calls/{caller.id}/events") as socket:
        await socket.send_json({"type": "say", "text": "Bye."})
        await socket.send_str("nonsense")
        await socket.send_json({"type": "hangup"})
        events = [message.json() async for message in socket]
        await caller.expect("call.ended")
    assert socket.close_code == 1000
    assert events == list(caller.events)
    assert sorted(event["type"] for event in events) == [
        "call.ended",
        "call.started",
        "error",
        "speech.ended",
        "speech.started",
    ]


async def test_the_call_outlives_its_event_socket(http):
    async with dial(http) as caller:
        async with http.ws_connect(f"/v1/calls/{caller.id}/events") as socket:
            await socket.send_str("x" * 300_000)
            await until(lambda: socket_closed(socket))
        caller.send("say", text="Hi.")
        assert (await caller.expect("speech.ended"))["reason"] == "completed"


async def socket_closed(socket):
    return (await socket.receive()).type is not aiohttp.WSMsgType.TEXT


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda sdp: "hello", (400, "invalid_sdp")),
        (lambda sdp: "", (400, "invalid_sdp")),
        (lambda sdp: sdp.replace("m=audio ", "m=audio x"), (400, "invalid_sdp")),
        (lambda sdp: sdp.replace("a=ice-pwd", "a=x"), (400, "invalid_sdp")),
        (lambda sdp: sdp.replace("a=fingerprint", "a=x"), (400, "invalid_sdp")),
        (lambda sdp: sdp.replace("opus/", "speex/"), (422, "unsupported_offer")),
        (lambda sdp: sdp.replace("a=sendrecv", "a=inactive"), (422, "unsupported_offer")),
        (lambda sdp: sdp.replace("m=audio", "m=video"), (422, "unsupported_offer")),
        (lambda sdp: sdp.replace("a=group:BUNDLE", "a=x:"), (422, "unsupported_offer")),
        (lambda sdp: b"\xff\xfe", (400, "invalid_request")),
        (lambda sdp: sdp * 400, (413, "request_entity_too_large")),
    ],
)
async def test_a_bad_offer_is_refused_and_holds_no_slot(http, offer, change, expected):
    assert await refusal(await http.post("/v1/calls", data=change(offer), headers=SDP)) == expected
    assert (await get(http, "/v1/stats"))["active_calls"] == 0


async def test_an_offer_with_any_one_line_missing_or_cut_never_fails_the_server(
    http, offer, caplog
):
    lines = offer.splitlines(keepends=True)
    for index, line in enumerate(lines):
        for damaged in ("", line[: len(line) // 2] + "\r\n"):
            body = "".join([*lines[:index], damaged, *lines[index + 1 :]])
            response = await http.post("/v1/calls", data=body, headers=SDP)
            assert response.status in (201, 400, 422), line
            if response.status == 201:
                await http.delete(response.headers["Location"])
    assert "Traceback" not in caplog.text


async def test_a_client_that_leaves_in_mid_body_is_no_error(http, caplog):
    _, writer = await asyncio.open_connection("127.0.0.1", http._base_url.port)
    writer.write(
        b"POST /v1/calls HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/sdp\r\n"
        b"Content-Length: 100\r\n\r\nv=0"
    )
    await get(http, "/health")
    writer.close()
    await get(http, "/health")
    await get(http, "/health")
    assert "Traceback" not in caplog.text


async def test_other_mistakes_get_the_same_shape(http, offer):
    assert await refusal(await http.post("/v1/calls", data=offer)) == (
        415,
        "unsupported_media_type",
    )
    assert await refusal(await http.post("/v1/calls", json=[1])) == (400, "invalid_request")
    assert await refusal(await http.post("/v1/calls/x/say", json={})) == (404, "call_not_found")
    assert await refusal(await http.put("/v1/calls")) == (405, "method_not_allowed")
    assert await refusal(await http.get("/nothing")) == (404, "not_found")


async def test_says_what_it_has(http):
    async def has_prepared_its_phrases():
        await asyncio.sleep(0.05)
        return not (await get(http, "/health"))["active_requests"]

    await until(has_prepared_its_phrases)
    assert await get(http, "/health") == {
        "status": "ok",
        "llm_ready": True,
        "snac_ready": True,
        "active_requests": 0,
        "gpu_memory_used_gb": 0,
    }
    voices = {"voices": ["440", "1000"], "default": "440", "described": False, "tags": []}
    assert await get(http, "/v1/voices") == voices
    assert await get(http, "/v1/stats") == {
        "engine": "tone",
        "active_requests": 0,
        "max_concurrent": 4,
        "queued_requests": 0,
        "workers": [],
        "active_calls": 0,
        "max_calls": 16,
        "draining": False,
        "groups": {},
        "missing_groups": [],
    }
