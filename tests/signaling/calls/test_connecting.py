"""Connecting and hanging up, over real WebRTC on loopback."""

import asyncio
import gc
import re
import socket
import threading
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from itertools import accumulate, pairwise

import aiohttp
import psutil
import pytest
from aioice import stun

from media_server.call.call import Call
from media_server.call.registry import Calls
from media_server.transports.webrtc.leg import WebRtcLeg
from sayline.bench.simulators.webrtc_caller import Caller, dial
from sayline.settings.options import UsageError
from tests.support.audio import pitch, received, sounds
from tests.support.doubles import ToneBackend, until
from tests.support.servers import free_ports, get, tone_server, udp_socket
from tests.support.speech import leave_phrases_unmade

FRAGMENT = {"Content-Type": "application/trickle-ice-sdpfrag"}


@asynccontextmanager
async def offered(http, change=lambda sdp: sdp):
    """A caller whose offer has been answered, and who has not acted on the answer."""
    caller = Caller()
    try:
        response = await http.post("/v1/calls", json={"sdp": change(await caller.offer())})
        yield caller, await response.json()
    finally:
        await caller.close()


def candidates(sdp):
    found = re.findall(r"a=candidate:\S+ 1 udp \d+ (\S+) (\d+) typ (\w+)", sdp)
    return {(ip, int(port), kind) for ip, port, kind in found}


def strip_candidates(sdp):
    return re.sub(r"a=candidate.*\n", "", sdp)


def udp_sockets():
    return {tuple(each.laddr) for each in psutil.Process().net_connections("udp")}


async def no_calls(http):
    stats = await get(http, "/v1/stats")
    return stats["active_calls"] == stats["active_requests"] == 0


@pytest.mark.parametrize(
    "change",
    [
        strip_candidates,
        lambda sdp: re.sub(r"(a=candidate.*) 127.0.0.1", r"\1 0b5c1d2e-aaaa.local", sdp),
        lambda sdp: re.sub(r"a=candidate.*\n", "a=candidate:nonsense\r\n", sdp),
    ],
    ids=["none", "only .local", "malformed"],
)
async def test_connects_without_a_usable_candidate(change, monkeypatch):
    monkeypatch.delattr("aioice.mdns.create_mdns_protocol")  # nothing may go looking for the name
    async with tone_server() as http, offered(http, change) as (caller, answer):
        await caller.accept(answer["sdp"])
        assert (await caller.expect("call.started"))["call_id"] == answer["id"]


async def test_a_candidate_after_the_end_marker_is_applied():
    transport, port, checks = await udp_socket()
    async with tone_server() as http, offered(http, strip_candidates) as (_, answer):
        patch = partial(http.patch, f"/v1/calls/{answer['id']}", headers=FRAGMENT)
        assert (await patch(data="a=end-of-candidates\r\n")).status == 204
        line = f"a=mid:0\r\na=candidate:1 1 udp 2122260223 127.0.0.1 {port} typ host\r\n"
        assert (await patch(data=line)).status == 204
        assert stun.parse_message((await until(lambda: checks))[0][0]).attributes["USERNAME"]
        assert (await patch(data="a=ice-ufrag:other\r\n")).status == 422
        assert (await patch(data=line, headers={})).status == 415
    transport.close()


async def test_by_default_nothing_is_asked_of_any_stun_server(monkeypatch):
    asked = []
    monkeypatch.setattr(socket, "gethostbyname", asked.append)
    async with tone_server() as http, offered(http) as (_, answer):
        assert [(ip, kind) for ip, _, kind in candidates(answer["sdp"])] == [("127.0.0.1", "host")]
    assert asked == []


async def test_a_silent_stun_server_is_not_waited_for():
    transport, port, queries = await udp_socket()
    async with (
        tone_server(stun_server=("127.0.0.1", port)) as http,
        offered(http) as (caller, answer),
    ):
        assert len(queries) == 1  # the first retry would have come after 500 ms
        await caller.accept(answer["sdp"])
    transport.close()


async def test_a_stun_servers_answer_is_advertised(monkeypatch):
    monkeypatch.setattr("media_server.transports.webrtc.internals._STUN_TIMEOUT_S", 10)
    transport, port, queries = await udp_socket()

    async def reply():
        data, source = (await until(lambda: queries))[0]
        query_id = stun.parse_message(data).transaction_id
        message = stun.Message(stun.Method.BINDING, stun.Class.RESPONSE, query_id)
        message.attributes["XOR-MAPPED-ADDRESS"] = ("127.0.0.9", 4242)
        transport.sendto(bytes(message), source)

    replying = asyncio.create_task(reply())
    async with tone_server(stun_server=("127.0.0.1", port)) as http, offered(http) as (_, answer):
        assert ("127.0.0.9", 4242, "srflx") in candidates(answer["sdp"])
    await replying
    transport.close()


async def test_a_port_range_and_an_advertised_address_are_used_exactly():
    ports = free_ports(2)
    async with tone_server(rtc_port=ports, public_ip="127.0.0.7") as http:
        async with offered(http) as (_, one), offered(http) as (_, two), offered(http) as (_, full):
            for answer, port in zip((one, two), ports, strict=True):
                assert candidates(answer["sdp"]) == {("127.0.0.7", port, "host")}
            assert (
                full["error"]["message"]
                == f"every UDP port from {ports[0]} to {ports[1]} is in use"
            )
        assert udp_sockets() == {("127.0.0.1", port) for port in ports}
        await http.delete(f"/v1/calls/{one['id']}")
        await until(lambda: len(udp_sockets()) == 1)
        async with offered(http) as (_, again):
            assert candidates(again["sdp"]) == candidates(one["sdp"])


async def test_one_port_carries_every_call():
    ports = free_ports(1)
    async with tone_server(rtc_port=ports) as http:
        async with dial(http) as low, dial(http) as high:
            for caller, voice in ((low, "440"), (high, "1000")):
                assert {c[1] for c in candidates(caller.peer.connection.remoteDescription.sdp)} == {
                    ports[0]
                }
                caller.send("say", text="Hello there.", voice=voice)
            stray, _, replies = await udp_socket()
            for junk in (
                b"",
                b"\x80" * 40,
                bytes(stun.Message(stun.Method.BINDING, stun.Class.REQUEST)),
            ):
                stray.sendto(junk, ("127.0.0.1", ports[0]))
            for caller, hz in ((low, 440), (high, 1000)):
                await caller.expect("speech.ended", reason="completed")
                assert pitch(received(caller), 16000) == pytest.approx(hz, abs=3)
            assert replies == []
            stray.close()
        async with dial(http) as later:
            await later.expect("call.started")
        with pytest.raises(UsageError, match="in use"):
            async with tone_server(rtc_port=ports):
                pass


async def test_calls_past_the_limit_are_refused_and_the_admitted_play_on():
    async with tone_server(max_calls=3) as http, AsyncExitStack() as stack:
        attempts = [stack.enter_async_context(dial(http)) for _ in range(6)]
        results = await asyncio.gather(*attempts, return_exceptions=True)
        callers = [each for each in results if isinstance(each, Caller)]
        refusals = [(e.status, e.headers["Retry-After"]) for e in results if e not in callers]
        assert refusals == [(503, "1")] * 3
        for caller in callers:
            caller.send("say", text="x" * 30)
        async with offered(http) as (_, refused):
            assert refused["error"]["message"] == "the server is at its limit of 3 calls"
        for caller in callers:
            await caller.expect("speech.ended", reason="completed")
        assert [call["underruns"] for call in (await get(http, "/v1/calls"))["data"]] == [0] * 3


async def test_hanging_up_frees_the_slot_at_once():
    async with tone_server(max_calls=1) as http, dial(http) as first:
        await http.delete(f"/v1/calls/{first.id}")
        async with dial(http) as second:
            await second.expect("call.started")


async def test_an_abandoned_offer_is_closed_by_the_timeout(monkeypatch):
    monkeypatch.setattr("sayline.app.http_server.Calls", partial(Calls, connect_timeout_s=1))
    async with tone_server(max_calls=1) as http:
        async with offered(http) as (_, answer):
            events = await http.ws_connect(f"/v1/calls/{answer['id']}/events")
            await events.send_json({"type": "say", "text": "Anyone there? " * 20})
        assert [(m.json()["type"], m.json()["reason"]) async for m in events] == [
            ("speech.ended", "cancelled"),
            ("call.ended", "connect_timeout"),
        ]
        await until(lambda: no_calls(http))
        await until(lambda: not udp_sockets())


async def test_a_vanished_caller_is_closed_by_the_timeout(monkeypatch):
    monkeypatch.setattr("sayline.app.http_server.WebRtcLeg", partial(WebRtcLeg, peer_timeout_s=1))
    async with tone_server(max_calls=1) as http, dial(http) as caller:
        await asyncio.sleep(1.5)
        events = await http.ws_connect(f"/v1/calls/{caller.id}/events")
        for membership in caller.peer._memberships:
            membership.sendto = lambda *_: None
        assert [message.json() async for message in events][-1]["reason"] == "peer_timeout"
        assert await no_calls(http)


async def test_replies_far_apart_are_all_heard_on_one_steady_rtp_clock(monkeypatch):
    # The call lasts longer than this timeout, which a caller who only listens must not trip.
    monkeypatch.setattr("sayline.app.http_server.WebRtcLeg", partial(WebRtcLeg, peer_timeout_s=3))

    async def hear_silence(packets):
        total = len(caller.received) + packets
        await until(lambda: len(caller.received) >= total)

    async with tone_server() as http, dial(http) as caller:
        for index in range(3):
            await hear_silence(75 if index else 0)
            caller.send("say", id=f"reply {index}", text="Hello there.")
            await caller.expect("speech.ended", id=f"reply {index}")
        caller.send("hangup")
        await caller.expect("call.ended")
    lengths = [end - start for start, end in sounds(received(caller), 16000, floor=2000)]
    assert lengths == pytest.approx([0.6] * 3, abs=0.02)
    steps = [(b.rtp_time - a.rtp_time) % 2**32 for a, b in pairwise(caller.received)]
    assert all(step and step % 960 == 0 for step in steps)
    # A busy host delays single packets, so each end of the call is timed by its promptest one.
    clock_s = [ticks / 48000 for ticks in accumulate(steps, initial=0)]
    delays = [packet.at - due for packet, due in zip(caller.received, clock_s, strict=True)]
    first = min(range(25), key=delays.__getitem__)
    last = min(range(-25, 0), key=delays.__getitem__)
    elapsed_s = caller.received[last].at - caller.received[first].at
    assert clock_s[last] - clock_s[first] == pytest.approx(elapsed_s, rel=0.02)


async def test_200_calls_half_dropped_in_mid_reply_leave_nothing_behind(monkeypatch):
    leave_phrases_unmade(monkeypatch)
    backend = ToneBackend(slots=16)

    async def one_call(http, index):
        async with dial(http) as caller:
            caller.send("say", text="word " * 50 if index % 2 else "Hi.")
            await caller.expect("speech.started" if index % 2 else "speech.ended")

    def census():
        gc.collect()
        return {
            "calls": sum(type(each) is Call for each in gc.get_objects()),
            "tasks": len(asyncio.all_tasks()),
            "threads": sum(not t.name.startswith("asyncio") for t in threading.enumerate()),
            "files": psutil.Process().num_fds(),
        }

    async with tone_server(backend) as shared:
        connector = aiohttp.TCPConnector(force_close=True)
        async with aiohttp.ClientSession(shared._base_url, connector=connector) as http:
            await one_call(http, 0)
            await until(lambda: not udp_sockets())
            await asyncio.sleep(0.2)
            baseline = census()
            for wave in range(25):
                await asyncio.gather(*(one_call(http, 8 * wave + i) for i in range(8)))
            await until(lambda: no_calls(http))
            await until(lambda: all(count <= baseline[key] for key, count in census().items()))
    assert (len(backend.started), backend.held) == (201, {})
