"""Chromium, `sayline serve` and coturn, each in a network namespace, around a router."""

import asyncio
import re
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import pytest_asyncio

from tests.support.browser_peer import browser_peer, chromium_page
from tests.support.doubles import until
from tests.support.namespaces import new_router
from tests.support.servers import SAYLINE, served

pytestmark = pytest.mark.asyncio(loop_scope="module")

MANUAL = (Path(__file__).parents[2] / "docs" / "network.md").read_text()
PUBLIC_IP, TURN_URL = "203.0.113.7", "turn:203.0.113.9:3478?transport=tcp"
CALLERS_IP, NEW_IP = "198.51.100.1", "198.51.100.2"
# The server has a 1:1 NAT. The caller's gives it another port for each destination.
RULES = f"""
    flush ruleset
    table ip router {{
        chain faults {{ type filter hook prerouting priority raw; }}
        chain inward {{
            type nat hook prerouting priority dstnat;
            ip daddr {PUBLIC_IP} dnat to 10.0.0.2
        }}
        chain outward {{
            type nat hook postrouting priority srcnat;
            iifname cloud snat to {PUBLIC_IP}
            iifname home snat to {CALLERS_IP} fully-random
        }}
    }}
"""


class Internet:
    def __init__(self, router):
        self.router = router
        self.home = router.attach("home", "192.168.1", 2)
        self.cloud = router.attach("cloud", "10.0.0", 2)
        self.relay = router.attach("relay", "203.0.113", 9)
        self.relay.sh(f"ip route add {PUBLIC_IP} via 203.0.113.1")

    def nft(self, rules):
        self.router.sh(f"echo '{rules}' | nft -f -")


@pytest.fixture(scope="module")
def internet():
    with new_router() as router:
        yield Internet(router)


@pytest.fixture(scope="module")
def server(internet, steady_voices):
    flags = [
        "--engine",
        "piper",
        "--model",
        steady_voices.split(",")[0],
        "--host",
        "0.0.0.0",
        "--api-key",
        "KEY",
        "--rtc-port",
        "40000",
    ]
    flags += ["--public-ip", PUBLIC_IP, "--turn-url", TURN_URL, "--turn-secret", "SECRET"]
    with served(*flags, command=[*internet.cloud.enter, *SAYLINE]) as server:
        yield server


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def page(internet, server):
    internet.nft(RULES)
    async with chromium_page(internet.home.enter) as page:
        await page.goto(server.url.replace("localhost", PUBLIC_IP) + "/health")
        yield page


@pytest.fixture(autouse=True)
def _no_faults(internet):
    internet.nft(RULES)


@pytest_asyncio.fixture(loop_scope="module")
async def coturn(internet, tmp_path):
    if not shutil.which("turnserver"):
        pytest.skip("needs coturn")
    (tmp_path / "conf").write_text(re.search(r"```ini\n(.*?)```", MANUAL, re.DOTALL)[1])
    files = ["-c", "conf", "--pidfile", "pid", "--db", "db", "--log-file", "stdout"]
    command = [*internet.relay.enter, "turnserver", *files]
    process = await asyncio.create_subprocess_exec(*command, cwd=tmp_path)
    try:
        await until(lambda: internet.relay.sh("ss -Hltn src 203.0.113.9:3478"))
        yield
    finally:
        process.kill()
        await process.wait()


def fetch(page, path, body=None):
    script = """async ([path, body]) => {
        const headers = { Authorization: "Bearer KEY", "Content-Type": "application/json" };
        const post = body && { method: "POST", body: JSON.stringify(body) };
        return (await fetch(path, { headers, ...post })).json();
    }"""
    return page.evaluate(script, [path, body])


@asynccontextmanager
async def call(page, **options):
    async def answer(offer):
        return (await fetch(page, "/v1/calls", {"sdp": offer}))["sdp"]

    async with browser_peer(page, answer, **options) as js:
        await until(lambda: js("peer.events.length"), 60)
        await send(js, type="configure", barge_in=False)
        yield js


def send(js, **message):
    return js("peer.channel.send(JSON.stringify(value))", message)


async def inbound(js, name):
    return (await js("peer.statistic('inbound-rtp')")).get(name, 0)


async def assert_audio_goes_both_ways(js, digit="5"):
    """Speech comes down. A digit goes up in the audio's packets, and comes back as an event."""
    energy = await inbound(js, "totalAudioEnergy")
    await send(js, type="say", text="Good morning.")

    async def both_came():
        await js(
            "peer.audio.sender.dtmf.toneBuffer || peer.audio.sender.dtmf.insertDTMF(value)", digit
        )
        came = {"type": "caller.dtmf", "digit": digit} in await js("peer.events")
        return came and await inbound(js, "totalAudioEnergy") > energy + 0.001

    await until(both_came, 60)


async def test_two_calls_reach_one_port_through_a_nat_at_each_end(page):
    async with call(page) as one, call(page) as two:
        for js in (one, two):
            await assert_audio_goes_both_ways(js)
            ours, servers = await js("peer.path()")
            assert (ours["candidateType"], servers["address"]) == ("prflx", PUBLIC_IP)
            assert servers["port"] == 40000


async def test_with_udp_blocked_the_call_goes_through_coturn(internet, page, coturn):
    internet.nft("add rule ip router faults iifname home meta l4proto udp drop")
    servers = (await fetch(page, "/v1/ice"))["ice_servers"]
    async with call(page, iceServers=servers) as js:
        await assert_audio_goes_both_ways(js)
        ours, _ = await js("peer.path()")
        assert (ours["candidateType"], ours["relayProtocol"]) == ("relay", "tcp")


async def test_at_5_percent_loss_the_call_goes_on_and_gets_fec(internet, page):
    internet.nft("add rule ip router faults meta l4proto udp numgen random mod 100 < 5 drop")
    async with call(page) as js:
        await assert_audio_goes_both_ways(js)
        await send(js, type="say", text="Our office is open from nine until five. " * 20)
        await until(lambda: inbound(js, "fecPacketsReceived"), 60)
        assert await inbound(js, "packetsLost") > 0
        await until(lambda: js("peer.statistic('remote-inbound-rtp').then((s) => s.packetsLost)"))


async def test_a_caller_who_is_given_a_new_address_keeps_the_call(internet, page):
    async with call(page) as js:
        await assert_audio_goes_both_ways(js)
        await until(lambda: js("peer.events.some((event) => event.type === 'speech.ended')"))
        # In a new zone the router has forgotten every mapping.
        internet.nft(f"""
            add rule ip router faults meta l4proto udp ct zone set 1
            insert rule ip router outward iifname home meta l4proto udp snat to {NEW_IP}
        """)
        packets = await inbound(js, "packetsReceived")

        async def flows_again():
            return await inbound(js, "packetsReceived") > packets + 25

        await until(flows_again, 60)
        await assert_audio_goes_both_ways(js, digit="6")
        assert (await js("peer.path()"))[0]["address"] == NEW_IP
