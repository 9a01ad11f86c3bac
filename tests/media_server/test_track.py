"""The track's clock, on an event loop whose time is simulated."""

import asyncio
import random

import numpy as np
import pytest

from media_server.webrtc.track import PacedTrack


@pytest.fixture
async def clock(monkeypatch):
    """Each sleep overshoots by up to 5 ms, as on a busy machine."""
    chance, now = random.Random(0), [100.0]

    async def sleep(seconds):
        now[0] += max(seconds, 0) + chance.uniform(0, 0.005)

    monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: now[0])
    monkeypatch.setattr(asyncio, "sleep", sleep)
    return now


def silence():
    return np.zeros(480, np.int16)


async def test_an_hour_of_packets_does_not_drift(clock):
    track = PacedTrack(silence, 24000)
    for index in range(180_000):
        assert (await track.recv()).pts == index * 960
    assert clock[0] - 100 == pytest.approx(3600 - 0.02, abs=0.006)


@pytest.mark.parametrize(("stall_s", "skipped"), [(0.1, 0), (3.0, 149)])
async def test_a_short_stall_is_caught_up_and_a_long_one_skipped(clock, stall_s, skipped):
    track = PacedTrack(silence, 24000)
    await track.recv()
    clock[0] += stall_s
    assert (await track.recv()).pts == (1 + skipped) * 960
    last = [await track.recv() for _ in range(20)][-1]
    assert clock[0] - 100 == pytest.approx(last.pts / 48000, abs=0.006)
