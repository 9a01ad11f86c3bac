"""TURN credentials. tests/e2e/test_network.py gives them to the real coturn."""

import time

import pytest

from signaling.calls.ice import IceServers
from tests.support.servers import get, tone_server

URLS = ("turn:turn.example.com", "turns:turn.example.com:443?transport=tcp")


async def test_each_caller_gets_credentials_of_its_own_for_an_hour():
    async with tone_server(vad="webrtc", turn_url=URLS, turn_secret="sesame") as http:
        response = await http.get("/v1/ice")
        (one,) = (await response.json())["ice_servers"]
        (two,) = (await get(http, "/v1/ice"))["ice_servers"]
    assert (one["urls"], response.headers["Cache-Control"]) == (list(URLS), "no-store")
    assert int(one["username"].partition(":")[0]) - time.time() == pytest.approx(3600, abs=60)
    assert one["credential"] != two["credential"]


def test_without_turn_there_are_no_servers():
    assert IceServers().issue() == []
