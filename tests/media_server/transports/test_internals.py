"""Fails when aiortc or aioice change the private parts that `webrtc.internals` relies on."""

import asyncio
import re
import threading

import pytest
from aiortc.rtcsctptransport import SCTP_DATA_FIRST_FRAG, DataChunk

from tests.support.doubles import until
from tests.support.rtp import linked


async def test_ice_uses_our_sockets_and_no_others():
    async with linked() as (_, _, caller):
        answer = caller.peer.connection.remoteDescription.sdp
    assert set(re.findall(r"a=candidate:\S+ 1 udp \d+ (\S+)", answer)) == {"127.0.0.1"}


async def test_audio_flows_with_none_of_aiortcs_tasks_or_threads():
    async with linked() as (ear, _, caller):
        await until(lambda: ear.heard and caller.received)
        tasks = [task.get_coro().__qualname__ for task in asyncio.all_tasks()]
        assert "RTCDtlsTransport.__run" in tasks
        assert not [name for name in tasks if name.startswith("RTCRtp")]
        assert not [thread for thread in threading.enumerate() if "decoder" in thread.name]


async def test_datagrams_that_dtls_has_not_read_do_not_pile_up():
    async with linked() as (_, leg, _):
        (member,) = leg._peer._memberships
        for _ in range(1000):
            member.agent.datagram_received(b"\x17" + bytes(40), next(iter(member.addresses)))
        assert member.agent.receiver._queue.qsize() == 256


async def test_the_largest_messages_that_the_answer_allows_get_through():
    async with linked() as (ear, _, caller):
        for _ in range(2):
            caller.channel.send("x" * 262_144)
        await until(lambda: len(ear.messages) == 2)
        assert (ear.messages, ear.reasons) == (["x" * 262_144] * 2, [])


@pytest.mark.parametrize("limit", ["bytes", "chunks"])
async def test_a_message_that_never_ends_gets_its_sender_cut_off(limit, monkeypatch):
    async with linked() as (ear, leg, caller):
        sending, receiving = caller.peer.connection.sctp, leg._peer.connection.sctp
        if limit == "bytes":
            receiving._advertised_rwnd = 20_000
        else:
            monkeypatch.setattr("media_server.transports.webrtc.internals._MAX_HELD_CHUNKS", 20)
        for index in range(50):
            chunk = DataChunk(flags=0 if index else SCTP_DATA_FIRST_FRAG)
            chunk.tsn, chunk.stream_id = (sending._local_tsn + index) % 2**32, 5
            chunk.user_data = bytes(1000)
            await sending._send_chunk(chunk)
        assert await until(lambda: ear.reasons) == ["disconnected"]
        await asyncio.sleep(0.05)
        assert len(receiving._inbound_streams[5].reassembly) == 21


async def test_opening_channel_after_channel_gets_a_caller_cut_off():
    async with linked() as (ear, leg, caller):
        for index in range(60):
            caller.peer.connection.createDataChannel(f"channel {index}")
        assert await until(lambda: ear.reasons) == ["disconnected"]
        assert len(leg._peer.connection.sctp._data_channels) == 33


async def test_an_event_too_long_for_the_caller_is_dropped_and_the_next_one_comes(caplog):
    async with linked() as (_, leg, caller):
        await until(lambda: leg._channel)
        leg.send({"type": "long", "text": "x" * 262_144})
        leg.send({"type": "short"})
        await caller.expect("short")
    assert "A long event was not sent" in caplog.text
