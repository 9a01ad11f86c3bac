"""A WebRTC leg keeps the contract of all legs."""

import asyncio

import numpy as np
import pytest

from media_server.call.leg import CALLER_RATE
from media_server.transports.webrtc.leg import WebRtcLeg
from media_server.transports.webrtc.ports import Network, Ports
from sayline.bench.simulators.webrtc_caller import Caller
from tests.support.audio import received
from tests.support.leg_contract import LegContract, MessageContract, attach


class FarEnd(Caller):
    rate = CALLER_RATE

    @property
    def audio(self):
        return received(self) if self.received else np.zeros(0, np.int16)


class TestWebRtc(LegContract, MessageContract):
    @pytest.fixture
    async def ends(self):
        leg, far_end = WebRtcLeg(Ports(Network())), FarEnd()
        line = attach(leg)
        await far_end.accept(await leg.answer(await far_end.offer()))
        yield line, leg, far_end
        await asyncio.gather(far_end.close(), leg.close())
