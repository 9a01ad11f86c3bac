"""Fails when aiortc or aioice change the private parts that `webrtc.internals` relies on."""

import re

import pytest

from media_server.webrtc.caller import Caller
from media_server.webrtc.leg import WebRtcLeg
from media_server.webrtc.ports import Network, Ports
from tests.support.audio import tone
from tests.support.doubles import until


class Ear:
    def __init__(self):
        self.heard = []
        self.hear = self.heard.append

    def pull(self):
        return tone(0.02)

    def connected(self, *_):
        pass

    receive = end = connected


@pytest.fixture
async def call():
    ear, leg, caller = Ear(), WebRtcLeg(Ports(Network())), Caller()
    leg.attach(ear)
    answer = await leg.answer(await caller.offer())
    await caller.accept(answer)
    yield ear, caller, answer
    await caller.close()
    await leg.close()


async def test_ice_uses_our_sockets_and_no_others(call):
    _, _, answer = call
    assert set(re.findall(r"a=candidate:\S+ 1 udp \d+ (\S+)", answer)) == {"127.0.0.1"}


async def test_no_packet_waits_for_another_whether_one_is_lost_or_late(call):
    ear, caller, _ = call
    transport = caller.peer.connection.getSenders()[0].transport
    send, held = transport._send_rtp, []

    async def hold(data):
        if data[1] & 0x7F >= 96:  # audio, and not RTCP
            held.append(data)

    transport._send_rtp = hold
    await until(lambda: len(held) >= 8)
    ear.heard.clear()
    for index, total in [(0, 1), (2, 2), (1, 2), (3, 3), (6, 4)]:
        await send(held[index])
        await until(lambda total=total: len(ear.heard) >= total)
    await until(lambda: len(held) >= 12)
    assert len(ear.heard) == 4
