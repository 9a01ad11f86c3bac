"""Seeded fuzzing of what comes to a call's UDP port, and links that are slow or last long."""

import asyncio
import random
import struct
from contextlib import suppress

import pylibsrtp
from aioice import stun

from tests.support.doubles import until
from tests.support.rtp import linked


async def assert_it_goes_on(handler, caller):
    count = len(handler.heard)
    caller.received.clear()
    await until(lambda: len(handler.heard) > count + 10 and len(caller.received) > 10)
    assert handler.reasons == []


async def test_malformed_stun_is_dropped_in_silence(caplog):
    chance = random.Random(0)
    async with linked() as (handler, leg, caller):
        (member,) = leg._peer._memberships
        source = next(iter(member.addresses))
        for _ in range(2000):
            kind, size = chance.choice(list(stun.ATTRIBUTES_BY_TYPE)), chance.randrange(24)
            body = struct.pack("!HH", kind, size) + chance.randbytes(chance.choice([size, 2]))
            message_type = chance.choice([0x0001, 0x0011, 0x0101, 0x0111, 0x0003])
            header = struct.pack("!HHI", message_type, len(body), stun.COOKIE) + bytes(12)
            member._socket._deliver(header + body, source)
        await assert_it_goes_on(handler, caller)
    assert caplog.records == []


async def test_a_signed_check_with_no_priority_is_dropped():
    async with linked() as (_, leg, caller):
        (member,), (theirs,) = leg._peer._memberships, caller.peer._memberships
        check = stun.Message(stun.Method.BINDING, stun.Class.REQUEST)
        check.attributes["USERNAME"] = f"{member.agent.username}:{theirs.agent.username}"
        check.add_message_integrity(member.agent.password.encode())
        assert member._socket._stun_recipient(bytes(check), ("127.0.0.1", 0)) is None


async def test_malformed_rtp_and_rtcp_from_the_caller_itself_harm_nothing(caplog):
    chance = random.Random(0)
    async with linked() as (handler, leg, caller):
        await until(lambda: handler.heard)
        srtp, session, taken = caller.peer._session._link.srtp.outgoing, leg._peer._session, 0
        for index in range(3000):
            first, rest = 0x80 + chance.randrange(64), chance.randbytes(4 * chance.randrange(20))
            with suppress(pylibsrtp.Error):  # too broken even to be encrypted
                if index % 2:
                    length = chance.choice([len(rest) // 4 + 1, chance.randrange(4)])
                    header = struct.pack("!BBHL", first, chance.randrange(200, 208), length, 7)
                    taken += session.receive(srtp.protect_rtcp(header + rest))
                else:
                    header = struct.pack("!BBHLL", first, 96, index // 2, index * 480, 7)
                    taken += session.receive(srtp.protect(header + rest))
        assert taken > 300
        session._send_report()
        await assert_it_goes_on(handler, caller)
    assert caplog.records == []


async def test_a_call_outlasts_its_sequence_numbers_and_timestamps(monkeypatch):
    monkeypatch.setattr("media_server.rtp.session.secrets.randbits", lambda bits: 2**bits - 1)
    async with linked() as (handler, leg, caller):
        await until(lambda: handler.heard)
        session = caller.peer._session
        for number in (50_000, 2**16 - 5):  # SRTP follows a jump of under half the range
            session._first_number = number - session._sent_packets
            await assert_it_goes_on(handler, caller)
        assert leg._peer._session._jitter_buffer._next_number < 10_000


async def test_a_round_trip_longer_than_one_try_of_a_check_does_not_end_the_call(monkeypatch):
    monkeypatch.setattr("aioice.ice.CONSENT_INTERVAL", 0.01)
    monkeypatch.setattr("aioice.ice.CONSENT_FAILURES", 2)
    async with linked() as (handler, leg, caller):
        (theirs,), loop = caller.peer._memberships, asyncio.get_running_loop()
        send = theirs.sendto
        theirs.sendto = lambda *datagram: loop.call_later(0.55, send, *datagram)
        caller.peer._audio.sender.transport.transport._connection._query_consent_task.cancel()
        pair = leg._peer._audio.sender.transport.transport._connection._nominated[1]
        answered = pair.stats.responses_received
        await until(lambda: handler.reasons or pair.stats.responses_received > answered + 2)
        assert handler.reasons == []
