"""Our RTP and RTCP, over real WebRTC on loopback."""

import asyncio
import itertools
import re

import numpy as np
import pytest
from aiortc import RTCConfiguration, RTCPeerConnection, RTCSessionDescription
from aiortc.mediastreams import AudioStreamTrack
from aiortc.rtp import RtcpReceiverInfo, RtpPacket

from media_server.rtp.rtcp import FEC_HOLD_S, LossForecast, Reception
from media_server.transports.webrtc.leg import WebRtcLeg
from media_server.transports.webrtc.ports import Network, Ports
from tests.support.audio import pitch
from tests.support.doubles import until
from tests.support.rtp import ToneHandler, intercept_audio, is_celt, linked


@pytest.fixture(autouse=True)
def _frequent_reports(monkeypatch):
    monkeypatch.setattr("media_server.transports.webrtc.internals._REPORT_INTERVAL_S", 0.1)


def lose_one_in(count):
    index = itertools.count(1)
    return lambda datagram, send: next(index) % count and send(datagram)


async def test_the_answer_asks_for_fec():
    async with linked() as (_, _, caller):
        answer = caller.peer.connection.remoteDescription.sdp
    assert re.findall(r"a=fmtp:(.*)\r", answer) == ["96 useinbandfec=1"]


async def test_a_loss_is_filled_with_no_later_packet_to_prompt_it():
    async with linked() as (handler, _, caller):
        held = []
        await until(lambda: handler.heard)
        intercept_audio(caller.peer, lambda *datagram_and_send: held.append(datagram_and_send))
        await until(lambda: len(held) >= 6)
        ticks = [int.from_bytes(datagram[4:8]) for datagram, _ in held]
        held[0][1](held[0][0])
        await asyncio.sleep(0.1)
        handler.heard.clear()
        for datagram, send in (held[index] for index in (2, 1, 1, 5)):
            send(datagram)
        expected = (ticks[5] - ticks[0]) % 2**32 // 3
        await until(lambda: sum(map(len, handler.heard)) >= expected)
        assert sum(map(len, handler.heard)) == expected


async def test_fec_is_sent_while_the_caller_reports_loss_and_no_longer(monkeypatch):
    monkeypatch.setattr("media_server.rtp.rtcp.FEC_HOLD_S", 0.5)
    async with linked() as (_, leg, caller):
        payloads = []
        await until(lambda: caller.received)
        caller.peer._session._jitter_buffer._on_audio = lambda _, p: (
            p.payload and payloads.append(p.payload)
        )
        await until(lambda: len(payloads) > 15)
        assert all(map(is_celt, payloads))
        intercept_audio(leg._peer, lose_one_in(5))
        await until(lambda: not is_celt(payloads[-1]))
        del leg._peer._memberships[0].sendto
        await until(lambda: is_celt(payloads[-1]))


async def test_a_stock_peer_understands_our_audio_and_our_reports(monkeypatch):
    monkeypatch.setattr("aioice.ice.get_host_addresses", lambda **_: ["127.0.0.1"])
    handler, leg = ToneHandler(), WebRtcLeg(Ports(Network()))
    leg.attach(handler)
    stock = RTCPeerConnection(RTCConfiguration(iceServers=[]))
    sender = stock.addTrack(AudioStreamTrack())

    async def statistic(kind, is_ready):
        found = [each for each in (await stock.getStats()).values() if each.type == kind]
        return found and is_ready(found[0]) and found[0]

    try:
        await stock.setLocalDescription()
        answer = await leg.answer(stock.localDescription.sdp)
        await stock.setRemoteDescription(RTCSessionDescription(answer, "answer"))
        track = stock.getReceivers()[0].track
        frames = [await asyncio.wait_for(track.recv(), 20) for _ in range(25)]
        left = np.concatenate([frame.to_ndarray()[0, ::2] for frame in frames])
        assert pitch(left, 48000) == pytest.approx(500, abs=3)

        send, index = sender.transport._send_rtp, itertools.count()

        async def lose_three(data):
            if (data[1] >= 200 and data[1] < 208) or next(index) not in (1, 3, 5):
                await send(data)

        sender.transport._send_rtp = lose_three
        ours = await until(
            lambda: statistic(
                "remote-inbound-rtp", lambda s: s.packetsLost >= 3 and s.roundTripTime is not None
            )
        )
        assert ours.packetsLost == 3
        assert abs(ours.roundTripTime) < 5
        assert await until(lambda: statistic("remote-outbound-rtp", lambda s: s.packetsSent >= 25))
        assert handler.heard
    finally:
        await stock.close()
        await leg.close()
    assert leg.figures()["packets_lost"] == 3 < leg.figures()["packets_received"]


async def test_bad_datagrams_and_countless_sources_harm_nothing(caplog):
    async with linked() as (handler, leg, caller):
        await until(lambda: handler.heard)
        link = caller.peer._session._link
        for junk in (b"\x80", b"\x80\xc8" + bytes(40), b"\x80" * 1900, b"\x00", b"\xff" * 9):
            link.send_rtp(junk)
        link.send_rtp(link.srtp.outgoing.protect_rtcp(b"\x81\xc8\x00\x01" + link.ssrc.to_bytes(4)))
        for ssrc in range(100):
            packet = RtpPacket(96, ssrc=ssrc, payload=b"\xf8").serialize()
            link.send_rtp(link.srtp.outgoing.protect(packet))
        count = len(handler.heard)
        await until(lambda: len(handler.heard) > count + 15)
        assert len(leg._peer._session._sources) == 30
        assert (handler.reasons, caplog.records) == ([], [])


async def test_a_flood_is_dropped_before_it_is_decrypted_and_the_call_goes_on(monkeypatch):
    monkeypatch.setattr("media_server.transports.webrtc.mux._DATAGRAM_BURST", 50)
    async with linked() as (handler, leg, caller):
        await until(lambda: handler.heard)
        session, loop, read = leg._peer._session, asyncio.get_running_loop(), []
        receive, began = session.receive, loop.time()
        session.receive = lambda datagram: read.append(datagram) or receive(datagram)
        for _ in range(500):
            caller.peer._session._link.send_rtp(b"\x80" * 40)
            await asyncio.sleep(0)
        assert len(read) <= 50 + 500 * (loop.time() - began)
        count = len(handler.heard)
        await until(lambda: len(handler.heard) > count + 10)


def test_reports_count_losses_across_a_wrap_and_only_once():
    def packet(index):
        return RtpPacket(
            sequence_number=(65530 + index) % 2**16,
            timestamp=(index - 5) * 960 % 2**32,
            payload=b".",
        )

    reception = Reception(packet(0), 48000)
    for index in (0, 1, 2, 4, 5, 8, 7, 9, 10, 11, 12, 13, 14, 15):
        reception.count(packet(index), index * 0.02)
    reception.note_sender_report(0x1111_2222_3333_4444, 1.0)
    assert reception.report(1.5) == RtcpReceiverInfo(0, 32, 2, 65545, 0, 0x2222_3333, 32768)
    assert reception.report(2.0) is None
    reception.count(packet(16), 16 * 0.02 + 0.1)
    report = reception.report(2.5)
    assert (report.fraction_lost, report.packets_lost) == (0, 2)
    assert report.jitter == pytest.approx(4800 / 16, abs=1)


@pytest.mark.parametrize(("fraction", "percent"), [(0, 0), (1, 10), (52, 20), (255, 25)])
def test_fec_outlasts_a_clean_report(fraction, percent):
    forecast = LossForecast()
    forecast.note(RtcpReceiverInfo(0, fraction, 0, 0, 0, 0, 0), 100)
    forecast.note(RtcpReceiverInfo(0, 0, 0, 0, 0, 0, 0), 105)
    assert [forecast.percent(now) for now in (106, 100 + FEC_HOLD_S)] == [percent, 0]
