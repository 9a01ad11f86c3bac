"""What every `CallLeg` must do, with a real peer at its far end."""

import asyncio

import numpy as np
import pytest

from media_server.webrtc.caller import Caller
from media_server.webrtc.leg import WebRtcLeg
from media_server.webrtc.ports import Network, Ports
from tests.support.audio import pitch, received, tone
from tests.support.doubles import until


class RecordingLine:
    def __init__(self, rate):
        self.packet = tone(0.02, rate, hz=500)
        self.heard, self.messages, self.reasons = [], [], []
        self.connections = 0
        self.hear, self.receive, self.end = (
            self.heard.append,
            self.messages.append,
            self.reasons.append,
        )

    def connected(self):
        self.connections += 1

    def pull(self):
        return self.packet


@pytest.fixture(params=["webrtc"])
async def ends():
    leg, far_end = WebRtcLeg(Ports(Network())), Caller()
    line = RecordingLine(leg.sample_rate)
    leg.attach(line)
    leg.send({"type": "early"})
    await far_end.accept(await leg.answer(await far_end.offer()))
    yield line, leg, far_end
    await asyncio.gather(far_end.close(), leg.close())


async def test_carries_audio_both_ways(ends):
    line, _, far_end = ends
    line.heard.clear()
    await far_end.talk(tone(2, 16000, hz=700))
    await until(lambda: len(line.heard) >= 25 and len(far_end.received) >= 25)
    assert line.connections == 1
    assert pitch(np.concatenate(line.heard), 16000) == pytest.approx(700, abs=3)
    assert pitch(received(far_end), 16000) == pytest.approx(500, abs=3)


async def test_carries_messages_and_events_from_first_to_last(ends):
    line, leg, far_end = ends
    far_end.send("interrupt")
    assert await until(lambda: line.messages) == ['{"type": "interrupt"}']
    leg.send({"type": "last", "text": "🙂" * 15_000})
    await leg.close()
    await far_end.expect("last")
    assert [event["type"] for event in far_end.events] == ["early", "last"]


async def test_reports_a_hang_up(ends):
    line, _, far_end = ends
    await far_end.close()
    assert (await until(lambda: line.reasons))[0] == "disconnected"
