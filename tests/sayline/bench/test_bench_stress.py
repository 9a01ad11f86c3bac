"""`sayline bench soak` and `overload`, in short runs over real WebRTC. No time is checked."""

import asyncio
import json
import sys
from functools import partialmethod

import pytest

from media_server.call.call import Call
from media_server.transports.webrtc.leg import WebRtcLeg
from sayline.bench.stress import crowd
from sayline.bench.stress.drift import Drift
from sayline.bench.stress.soak import ENDINGS
from sayline.bench.stress.target import Target
from sayline.cli.main import parse_arguments
from sayline.settings.options import Settings, UsageError
from tests.support.doubles import ToneBackend
from tests.support.servers import tone_server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")
BACK = "tasks, threads and sockets are back where they began"


@pytest.fixture
def bench(monkeypatch, tmp_path):
    silence = [b"\xf8\xff\xfe"]
    monkeypatch.setattr("sayline.bench.stress.target.make_speech", lambda _: (None, silence))
    monkeypatch.setattr("sayline.bench.stress.soak._POLL_S", 0.05)

    async def bench(http, command, *flags):
        given = [command, "--url", http._base_url, "--json", tmp_path / "out.json", *flags]
        args = parse_arguments(["bench", *map(str, given)])
        status = await asyncio.to_thread(args.run, Settings(), args)
        figures = json.loads((tmp_path / "out.json").read_text())
        assert status == (not all(figures["targets"].values()))
        return figures

    return bench


async def test_calls_that_end_in_every_way_leave_nothing_behind(bench, monkeypatch):
    assert ENDINGS.count("hangup") == len(ENDINGS) / 2
    monkeypatch.setattr("sayline.bench.stress.soak.ENDINGS", tuple(dict.fromkeys(ENDINGS)))
    monkeypatch.setattr(WebRtcLeg, "__init__", partialmethod(WebRtcLeg.__init__, peer_timeout_s=2))
    async with tone_server(ToneBackend(slots=8)) as http:
        figures = await bench(http, "soak", "--calls", 8, "--at-once", 3, "--long-seconds", 1)
    assert figures["short_calls"] == {"hangup": 2, "close": 2, "delete": 2, "vanish": 2}
    # The threads are this process's, and a pool may grow.
    del figures["before"]["threads"], figures["after"]["threads"]
    assert figures["after"] == figures["before"]
    assert figures["long_call"]["packets"] and not figures["long_call"]["failures"]


async def test_a_leak_is_found(bench, monkeypatch):
    leaked, connected = [], Call.connected

    def leak(call):
        leaked.append(asyncio.create_task(asyncio.Event().wait()))
        connected(call)

    monkeypatch.setattr(Call, "connected", leak)
    monkeypatch.setattr("sayline.bench.stress.soak.ENDINGS", ["close"])
    monkeypatch.setattr("sayline.bench.stress.soak._SETTLE_TIMEOUT_S", 0.5)
    async with tone_server() as http:
        figures = await bench(http, "soak", "--calls", 3, "--at-once", 1, "--long-seconds", 0)
    for task in leaked:
        task.cancel()
    assert not figures["targets"][BACK]


@pytest.mark.parametrize(("pace", "drift_ms"), [(1, 0), (1.0001, 4)])
def test_drift_is_told_from_jitter(pace, drift_ms):
    drift = Drift(60)
    for index in range(2990):
        if index != 1000:
            drift.add(index * 0.02 * pace + 0.015 * (index % 7 > 0), (index - 99) * 960 % 2**32)
    assert drift.figures() == {"packets": 2989, "skipped_packets": 1, "drift_ms": drift_ms}


@pytest.mark.parametrize("slots", [2, 1])
async def test_twice_the_load_is_half_refused_and_too_few_slots_are_a_miss(bench, slots):
    async with tone_server(ToneBackend(slots), max_calls=2) as http:
        figures = await bench(http, "overload", "--seconds", 1)
    assert (figures["admitted"], figures["dropped_calls"]) == (2, 0)
    assert figures["answers"] == {"too_many_calls": 2}
    assert (figures["errors"], figures["silent_calls"]) == (0, 2 - slots)


async def test_a_crowd_on_two_slots_is_served_in_turn(monkeypatch):
    monkeypatch.setattr(crowd, "CALLS", 3)
    async with tone_server(ToneBackend(slots=2)) as http:
        figures = await crowd.crowd(Target(http, ()), "Hi you.")
    outcomes = [figures[name]["outcomes"] for name in ("calls", "streams", "requests")]
    assert outcomes == [{"completed": count} for count in (3, 4, 30)]
    assert not figures["targets"]["at least 8 calls were admitted"]


async def test_a_server_that_cannot_be_used_is_named(bench):
    async with tone_server(api_key=("key",)) as http:
        with pytest.raises(UsageError, match="Give --api-key"):
            await bench(http, "soak")
        with pytest.raises(UsageError, match="--url must be"):
            await bench(http, "soak", "--url", "nonsense")
    async with tone_server(ToneBackend(slots=4)) as http:
        with pytest.raises(UsageError, match="--max-streams are at least 9"):
            await bench(http, "soak")
