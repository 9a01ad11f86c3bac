"""Each dialect keeps the contract of all legs."""

import pytest
from aiohttp import ClientSession, web
from aiohttp.test_utils import RawTestServer

from media_server.rtp.ticker import choose_ticker
from media_server.transports.websocket.leg import SocketLeg
from tests.support.doubles import until
from tests.support.leg_contract import DigitContract, LegContract, MessageContract, attach
from tests.support.sockets import CARRIERS, both_sides, far_end_on


@pytest.fixture
async def ends(via):
    dialect, script = both_sides(via)
    leg = SocketLeg(dialect)
    line = attach(leg)

    async def serve(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await leg.serve(socket)
        return socket

    async with (
        RawTestServer(serve) as server,
        ClientSession() as http,
        far_end_on(await http.ws_connect(server.make_url("/")), script) as far_end,
    ):
        yield line, leg, far_end
        await leg.close()


@pytest.mark.parametrize("via", ["websocket"])
class TestPlain(LegContract, MessageContract):
    pass


@pytest.mark.parametrize("via", CARRIERS)
class TestCarriers(LegContract, DigitContract):
    pass


@pytest.mark.parametrize("via", ["websocket"])
async def test_a_peer_that_does_not_read_is_cut_off(ends, monkeypatch):
    monkeypatch.setattr("media_server.transports.websocket.outbox._CLOSE_TIMEOUT_S", 0.05)
    line, leg, far_end = ends
    connection = far_end.socket._conn.transport
    connection.pause_reading()

    def is_cut_off():
        leg.send({"type": "long", "text": "a" * 200_000})
        return line.reasons

    assert (await until(is_cut_off))[0] == "slow_reader"
    await leg.close()
    connection.abort()


@pytest.mark.parametrize("via", ["twilio"])
async def test_a_mark_that_was_never_sent_counts_for_nothing(ends):
    line, leg, far_end = ends
    for frame in (far_end.script.played("9"), far_end.script.digit("1")):
        await far_end.socket.send_str(frame)
    await until(lambda: line.digits)
    assert leg.returned_mark == 0
    leg.mark(1)
    assert await until(lambda: leg.returned_mark) == 1


@pytest.mark.parametrize("via", ["websocket"])
async def test_no_audio_is_pulled_once_the_call_has_ended(ends, monkeypatch):
    line, leg, _ = ends
    pulls, ticks, ticker = [], [], choose_ticker()
    monkeypatch.setattr(line, "pull", lambda: pulls.append(None))
    await until(lambda: pulls)
    leg.send({"type": "call.ended", "reason": "hangup"})
    pulls.clear()
    ticker.add(ticks.append)
    await until(lambda: len(ticks) >= 3)
    ticker.discard(ticks.append)
    assert not pulls
