"""`sayline serve --processes 2`: one server, whichever process a request reaches."""

import asyncio
import signal
from contextlib import AsyncExitStack

import aiohttp
import psutil
import pytest

from sayline.app.http_server import _share
from sayline.bench.simulators.webrtc_caller import dial
from sayline.settings.options import UsageError
from tests.support.doubles import until
from tests.support.servers import get, served
from tests.support.socket_calls import bearing, next_event, refusal, socket_call

FLAGS = ["--processes", "2", "--node-name", "east", "--api-key", "key", "--max-calls", "4"]


@pytest.fixture(scope="module")
def node(piper, tmp_path_factory):
    data = str(tmp_path_factory.mktemp("data"))
    with served(*FLAGS, "--model", "en_US-ljspeech-medium", "--data-dir", data) as server:
        yield server


def processes(node):
    first = psutil.Process(node.process.pid)
    return [first, *(p for p in first.children() if "sayline.app.media_processes" in p.cmdline())]


@pytest.fixture
async def doors(node):
    """A client for each process, whose connections that process alone has accepted."""
    async with AsyncExitStack() as stack:
        sessions = []
        for other in reversed(processes(node)):
            http = aiohttp.ClientSession(node.url, headers=bearing("key"))
            sessions.append(await stack.enter_async_context(http))
            other.suspend()
            try:
                await asyncio.gather(*(get(http, "/v1/agent") for _ in range(8)))
            finally:
                other.resume()
        yield sessions
        if node.process.poll() is None:
            async with aiohttp.ClientSession(node.url, headers=bearing("key")) as http:
                for id in await listed(http):
                    await http.delete(f"/v1/calls/{id}")


async def listed(http):
    return sorted(call["id"] for call in (await get(http, "/v1/calls"))["data"])


def owner(id):
    return id.rpartition("_")[0]


async def test_calls_are_spread_and_reached_and_limited_over_the_whole_node(doors):
    async with AsyncExitStack() as stack:
        events = await stack.enter_async_context(doors[1].ws_connect("/v1/events"))
        callers = [await stack.enter_async_context(dial(doors[0])) for _ in range(4)]
        ids = sorted(caller.id for caller in callers)
        assert [owner(id) for id in ids] == ["call_east_0"] * 2 + ["call_east_1"] * 2
        assert sorted([(await next_event(events, "call.started"))["call_id"] for _ in ids]) == ids
        for http in doors:
            assert await listed(http) == ids
            assert (await get(http, "/v1/stats"))["active_calls"] == 4
            full = await http.post("/v1/calls", json={"sdp": ""})
            assert await refusal(full) == (503, "too_many_calls")
            metrics = (await (await http.get("/metrics")).text()).splitlines()
            active = [line for line in metrics if line.startswith("sayline_calls_active")]
            assert [float(line.split()[-1]) for line in active] == [2, 2]
        for caller in callers[:2]:
            for n, http in enumerate(doors):
                await http.post(f"/v1/calls/{caller.id}/say", json={"id": str(n), "text": "Hi."})
                async with http.ws_connect(f"/v1/calls/{caller.id}/events") as sideband:
                    await sideband.send_json({"type": "say", "id": f"side {n}", "text": "Ho."})
                    assert (await next_event(sideband, "speech.ended"))["id"] == str(n)
                assert (await caller.expect("speech.ended", id=f"side {n}"))["heard_text"] == "Ho."


async def test_refusals_and_closes_come_through_the_other_process(doors):
    socket, id = await socket_call(doors[1])
    assert owner(id) == "call_east_1"
    for gone in (f"{id}0", "call_east_7_00", "call_west_1_00"):
        assert await refusal(await doors[0].get(f"/v1/calls/{gone}")) == (404, "call_not_found")
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    upgrade["Sec-WebSocket-Key"] = "c2l4dGVlbiBieXRlcyBvaw=="
    refused = await doors[0].get(f"/v1/calls/{id}0/events", headers=upgrade)
    assert await refusal(refused) == (404, "call_not_found")
    async with doors[0].ws_connect(f"/v1/calls/{id}/events") as sideband:
        await socket.close()
        await next_event(sideband, "call.ended")
        assert (await sideband.receive(20)).data == aiohttp.WSCloseCode.OK


async def test_a_token_has_one_call_on_the_node(doors):
    token = (await (await doors[0].post("/v1/tokens")).json())["token"]
    offer = {"protocols": ["sayline"], "headers": bearing(token)}
    (first, _), (second, id) = [await socket_call(http, **offer) for http in doors]
    assert (await next_event(first, "call.ended"))["reason"] == "replaced"
    assert (first.protocol, second.protocol, await listed(doors[0])) == ("sayline", "sayline", [id])
    for http in doors:
        assert (await http.get(f"/v1/calls/{id}", headers=bearing(token))).status == 200
        assert (await http.get("/v1/calls", headers=bearing(token))).status == 403


async def test_a_speech_request_is_found_from_the_other_process(doors):
    body = {"input": "Hi.", "request_id": "mine", "response_format": "pcm"}
    assert await (await doors[1].post("/v1/audio/speech", json=body)).read()
    assert await get(doors[0], "/v1/requests/mine") == await get(doors[1], "/v1/requests/mine")
    assert len((await get(doors[0], "/v1/requests"))["data"]) == 1


async def test_a_process_that_dies_gives_its_slots_back_and_is_started_again(node, doors):
    kept, kept_id = await socket_call(doors[0])
    await socket_call(doors[1])
    processes(node)[1].kill()
    await asyncio.to_thread(node.wait_for, "Media process 1 was killed")
    assert (await get(doors[0], "/v1/stats"))["active_calls"] == 1
    assert (await listed(doors[0]), kept.closed) == ([kept_id], False)

    async def is_back():
        return (await doors[0].get("/v1/calls/call_east_1_00")).status == 404

    await until(is_back, timeout=120)


async def test_sigterm_lets_the_calls_finish_and_takes_no_more(node, doors):
    everyone = psutil.Process(node.process.pid).children()
    calls = [await socket_call(http) for http in doors]
    for process in (node.process, *everyone):  # as systemd does
        process.send_signal(signal.SIGTERM)
    await asyncio.to_thread(node.wait_for, "Draining")
    for http in doors:
        assert (await http.get("/health")).status == 503
        for path, body in [("/v1/calls", {"sdp": ""}), ("/v1/audio/speech", {"input": "Hi."})]:
            assert await refusal(await http.post(path, json=body)) == (503, "unavailable")
    for socket, id in calls:
        await doors[0].post(f"/v1/calls/{id}/say", json={"text": "Goodbye."})
        await socket.send_json({"type": "hangup"})
        assert (await next_event(socket, "speech.ended"))["heard_text"] == "Goodbye."
        assert (await next_event(socket, "call.ended"))["reason"] == "hangup"
    assert await asyncio.to_thread(node.process.wait, 20) == 0
    assert not any(process.is_running() for process in everyone)


def test_each_process_has_its_own_udp_ports():
    assert [_share(range(4000, 4001), n, 2) for n in (0, 1)] == [
        range(4000, 4001),
        range(4001, 4002),
    ]
    assert _share(range(4000, 4100), 1, 2) == range(4050, 4100)
    with pytest.raises(UsageError, match="fewer than 3"):
        _share(range(4000, 4002), 0, 3)
