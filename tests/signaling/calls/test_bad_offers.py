"""Seeded fuzzing of offers and trickled candidates, over HTTP."""

import asyncio
import gc
import logging
import random
import re
from collections import Counter

import psutil
import pytest

from media_server.transports.webrtc.sdp import usable_candidates
from sayline.bench.simulators.webrtc_caller import Caller, dial
from tests.support.doubles import until
from tests.support.servers import get, tone_server

WORDS = [
    *("", "0", "-1", "9", "127", "128", "65536", "9" * 30, "9" * 5000, "1.5", "٣", "x" * 300, "é"),
    *("\0", "\x0b", "\u2028", "%", "::1%x", "::1%" + "x" * 99, "audio", "video", "application"),
    *("DTLS/SCTP", "RTP/AVP", "active", "passive", "holdconn", "sha-1", "md5", "tcp", "relay"),
]
LINES = [
    *("a=ice-lite", "a=inactive", "a=recvonly", "a=sendonly", "a=bundle-only", "a=mid:0", "a=mid:"),
    *("a=rtpmap:0 PCMU/8000", "a=rtpmap:96 telephone-event/8000", "a=rtpmap:96 rtx/48000"),
    *("a=fmtp:96 apt=96", "a=extmap:0 urn:ietf:params:rtp-hdrext:sdes:mid", "a=sctp-port:0"),
    *("a=group:BUNDLE", "a=group:BUNDLE 1 0", "a=sctpmap:5000 x 1", "a=max-message-size:0", "a="),
    *("m=audio 0 UDP/TLS/RTP/SAVPF 0", "a=ssrc-group:FID 1", "a=end-of-candidates", "a=rtcp:9"),
]


def mutated(sdp, chance):
    lines = sdp.splitlines()
    for _ in range(chance.choice([1, 1, 2, 5])):
        index, kind = chance.randrange(len(lines)), chance.randrange(8)
        if kind == 0:
            lines[index] = ""
        elif kind == 1:
            lines.insert(index, chance.choice([*lines, *LINES]))
        elif kind == 2:
            lines.insert(index, chance.choice(LINES))
        elif kind == 3:
            lines[index] = lines[index][: chance.randrange(40)]
        else:
            parts = re.split(r"([ :/=])", lines[index])
            parts[chance.randrange(len(parts)) & ~1] = chance.choice(WORDS)
            lines[index] = "".join(parts)
    return "\r\n".join([*filter(None, lines), ""]).encode()


@pytest.fixture
async def offer():
    caller = Caller()
    sdp = await caller.offer()
    await caller.close()
    return sdp


@pytest.fixture
def _checks_go_nowhere(monkeypatch):
    """A candidate may name any address."""
    monkeypatch.setattr("media_server.transports.webrtc.mux.SharedSocket.send", lambda *_: None)


def census():
    return len(asyncio.all_tasks()), len(psutil.Process().net_connections("udp"))


async def assert_unharmed(http, baseline, caplog, monkeypatch):
    await until(lambda: all(now <= then for now, then in zip(census(), baseline, strict=True)))
    assert (await get(http, "/v1/stats"))["active_calls"] == 0
    gc.collect()  # a task's error is logged only when it is freed
    assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []
    monkeypatch.undo()
    async with dial(http) as caller:
        await caller.expect("call.started")


@pytest.mark.usefixtures("_checks_go_nowhere")
async def test_any_offer_is_answered_or_refused(offer, caplog, monkeypatch):
    chance, statuses = random.Random(0), Counter()
    async with tone_server(vad="webrtc") as http:
        await get(http, "/v1/stats")
        baseline = census()
        for _ in range(300):
            body, headers = mutated(offer, chance), {"Content-Type": "application/sdp"}
            async with asyncio.timeout(20), http.post("/v1/calls", data=body, headers=headers) as r:
                assert r.status in (201, 400, 422), body
            statuses[r.status] += 1
            if r.status == 201:
                await http.delete(r.headers["Location"], raise_for_status=True)
        assert len(statuses) == 3
        await assert_unharmed(http, baseline, caplog, monkeypatch)


@pytest.mark.usefixtures("_checks_go_nowhere")
async def test_any_fragment_is_taken_or_refused(offer, caplog, monkeypatch):
    chance, statuses = random.Random(0), Counter()
    fragment = "".join(re.findall(r"a=(?:ice-|mid|candidate|end-of).*\n", offer))
    headers = {"Content-Type": "application/trickle-ice-sdpfrag"}
    async with tone_server(vad="webrtc") as http:
        await get(http, "/v1/stats")
        baseline = census()
        for _ in range(4):
            path = (await http.post("/v1/calls", json={"sdp": offer})).headers["Location"]
            for _ in range(50):
                body = mutated(fragment, chance)
                async with asyncio.timeout(20), http.patch(path, data=body, headers=headers) as r:
                    statuses[r.status] += 1
            await http.delete(path, raise_for_status=True)
        assert set(statuses) == {204, 422}
        await assert_unharmed(http, baseline, caplog, monkeypatch)


async def test_a_data_channel_that_could_never_open_is_refused(offer):
    async with tone_server(vad="webrtc") as http:
        for line in ("", "a=sctp-port:0\r\n"):
            response = await http.post(
                "/v1/calls", json={"sdp": re.sub(r"a=sctp-port.*\n", line, offer)}
            )
            assert (response.status, "SCTP port" in await response.text()) == (400, True)


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "224.0.0.251", "ff02::1"])
def test_an_address_that_is_no_one_host_is_no_candidate(address):
    line = "a=candidate:1 1 udp 1 {} 5000 typ host\n"
    found = usable_candidates(line.format(address) + line.format("192.0.2.1"))
    assert [each.ip for each in found] == ["192.0.2.1"]
