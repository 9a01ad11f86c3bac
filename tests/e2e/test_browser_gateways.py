"""Real Chromium, making the offers that gateways make."""

from contextlib import asynccontextmanager

import numpy as np
import pytest
import pytest_asyncio

from media_server.transports.webrtc.leg import WebRtcLeg
from media_server.transports.webrtc.ports import Network, Ports
from tests.support.audio import strength
from tests.support.browser_peer import browser_peer, chromium_page
from tests.support.doubles import until
from tests.support.rtp import ToneHandler

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def page():
    async with chromium_page() as page:
        await page.reload()
        yield page


@asynccontextmanager
async def called(page, **options):
    handler, leg = ToneHandler(), WebRtcLeg(Ports(Network()))
    leg.attach(handler)
    try:
        async with browser_peer(page, leg.answer, **options) as js:
            yield handler, leg, js
    finally:
        await leg.close()


def hears_the_hum(handler):
    return handler.heard and strength(np.concatenate(handler.heard[-5:]), 700, 16000) > 0.25


@pytest.mark.parametrize("codec", ["PCMU", "PCMA", "G722", "opus"])
async def test_each_codec_carries_audio_and_digits(page, codec):
    async with called(page, codec=codec, channel=False) as (handler, _, js):
        await until(lambda: js("peer.hears(500)"))
        await until(lambda: hears_the_hum(handler))
        assert (await js("peer.statistic('codec')"))["mimeType"] == f"audio/{codec}"
        await js("peer.audio.sender.dtmf.insertDTMF('11#', 60, 60)")
        await until(lambda: "#" in handler.digits)
        handler.heard.clear()
        await until(lambda: hears_the_hum(handler))
        assert handler.digits == ["1", "1", "#"]


@pytest.mark.parametrize("channel", [False, True])
@pytest.mark.parametrize("direction", ["recvonly", "sendonly"])
async def test_audio_may_go_one_way_only(page, direction, channel):
    async with called(page, direction=direction, channel=channel) as (handler, leg, js):
        assert await js("peer.audio.currentDirection") == direction
        await until(
            lambda: hears_the_hum(handler) if direction == "sendonly" else js("peer.hears(500)")
        )
        if channel:
            leg.send({"type": "greeting"})
            assert await until(lambda: js("peer.events")) == [{"type": "greeting"}]
