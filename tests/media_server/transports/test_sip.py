"""SIP, against a phone that loses, repeats and mangles messages at will."""

import asyncio
import random
import re
import struct
from contextlib import AsyncExitStack, suppress

import pytest

from media_server.call.messages import Hangup, Say
from media_server.rtp.ticker import poller_of
from media_server.transports.sip.address import parse_target
from media_server.transports.sip.endpoint import SipEndpoint
from media_server.transports.sip.leg import Timeouts
from media_server.transports.sip.sdp import BadSdp, Descriptions, read_media
from media_server.transports.sip.udp import PortPairs
from sayline_core.errors import ApiError
from sayline_core.peers import IpAllowlist
from tests.support.audio import pitch, sounds, tone
from tests.support.doubles import until
from tests.support.leg_contract import DigitContract, LegContract, packet_times
from tests.support.phones import ContractCalls, event, mutated, tone_calls
from tests.support.sip import Phone, Socket


@pytest.fixture
async def serve(caplog):
    """Starts an endpoint, whose `phone()` makes a phone for it."""
    async with AsyncExitStack() as stack:

        async def serve(calls, ports=None, **timeouts):
            pairs, peers = PortPairs("127.0.0.1", ports), IpAllowlist(["127.0.0.1"])
            endpoint = SipEndpoint(calls, peers, pairs, timeouts=Timeouts(**timeouts))
            port = endpoint.open("127.0.0.1", 0)
            stack.callback(endpoint.close)

            async def phone(host="127.0.0.1"):
                phone = await Phone.open(port, host)
                stack.callback(phone.unplug)
                return phone

            endpoint.phone = phone
            return endpoint

        yield serve
    assert not [each for each in caplog.get_records("call") if each.levelname == "ERROR"]


@pytest.fixture
async def calls(serve):
    async with tone_calls(limit=2) as calls:
        yield calls


@pytest.fixture
async def endpoint(serve, calls):
    return await serve(calls)


@pytest.fixture
async def phone(endpoint):
    return await endpoint.phone()


async def ring(endpoint, phone):
    dialling = asyncio.create_task(endpoint.dial(phone.uri, "5550199"))
    return dialling, await phone.next("INVITE")


async def ended(calls):
    return (await event(calls, "call.ended"))["reason"]


class TestBothWays(LegContract, DigitContract):
    @pytest.fixture(params=["inbound PCMU", "outbound PCMA"])
    async def ends(self, request, serve):
        calls = ContractCalls()
        endpoint = await serve(calls)
        phone = await endpoint.phone()
        if request.param == "inbound PCMU":
            await phone.invite()
        else:
            dialling, invite = await ring(endpoint, phone)
            phone.law = 8
            phone.respond(invite, 200, phone.sdp("8"))
            await dialling
        await until(lambda: calls.handler.connections)
        yield calls.handler, calls.leg, phone
        await calls.leg.close()
        assert {data[1] & 127 for data in phone.rtp.got} <= {phone.law}

    async def test_hears_each_packet_at_once_and_only_from_the_peer(self, ends, caplog):
        handler, leg, phone = ends
        for host in ("127.0.0.1", "127.0.0.2"):
            stranger = await Socket.open(host)
            await phone.talk(tone(0.1, 8000), through=stranger)
            stranger.close()
        await phone.talk(tone(0.02, 8000))
        await until(lambda: handler.heard)
        assert [len(pcm) for pcm in handler.heard] == [320]
        assert "which SDP did not name" in caplog.text
        phone.packets += 2
        await phone.talk(tone(0.02, 8000))
        await until(lambda: len(handler.heard) > 1)
        assert leg.figures() == {"packets_received": 2, "packets_lost": 2}

    async def test_hears_either_law_from_one_packet_to_the_next(self, ends):
        handler, _, phone = ends
        agreed = phone.law
        for phone.law in (8, 0, 8):
            await phone.talk(tone(0.1, 8000, hz=700))
        phone.law = agreed
        await until(lambda: len(handler.heard) >= 15)
        assert [len(pcm) for pcm in handler.heard] == [320] * 15
        for pcm in handler.heard[2::5]:
            assert pcm.std() == pytest.approx(tone(0.1).std(), rel=0.05)

    async def test_hears_and_counts_any_number_of_sources_in_turn(self, ends):
        handler, leg, phone = ends
        for phone.ssrc in range(40):
            await phone.talk(tone(0.04, 8000))
        await until(lambda: len(handler.heard) == 80)
        assert leg.figures() == {"packets_received": 80, "packets_lost": 0}
        assert len(leg._session._sources) == 30

    async def test_hears_no_audio_on_the_rtcp_port_and_nothing_that_is_not_rtp(self, ends, caplog):
        handler, leg, phone = ends
        packet = phone.packet(phone.law, bytes(160))
        phone.rtcp.send(packet, (phone.media[0], phone.media[1] + 1))
        phone.rtp.send(b"\0" + packet[1:], phone.media)
        await phone.press("1")
        await until(lambda: leg.figures()["packets_received"] >= 5)
        assert (handler.heard, handler.digits) == ([], ["1"])
        assert "malformed packet" in caplog.text

    async def test_audio_waits_for_a_batched_read_and_signalling_does_not(self, ends):
        handler, _, phone = ends
        poller = poller_of(asyncio.get_running_loop())
        poller.poll()  # as on a busy server, from now on nothing is read until the next poll
        await phone.talk(tone(0.02, 8000))
        await phone.ask("OPTIONS")
        assert not handler.heard
        await until(lambda: poller.poll() or handler.heard)

    @pytest.mark.parametrize("hold", [{"way": "sendonly"}, {"host": "0.0.0.0"}], ids=str)
    async def test_hold_stops_the_clock_and_its_music_is_not_heard(self, ends, hold):
        handler, leg, phone = ends
        await until(lambda: handler.pulls)
        held = await phone.invite(phone.sdp(str(phone.law), **hold))
        assert ("a=recvonly" if "way" in hold else "a=inactive") in held.body
        pulls = handler.pulls
        await phone.talk(tone(0.1, 8000))
        if "way" in hold:  # a peer at 0.0.0.0 has no address, so its packets are not counted
            await until(lambda: leg.figures()["packets_received"] == 5)
        await packet_times(3)
        assert (handler.pulls, handler.heard) == (pulls, [])
        resumed = await phone.invite(phone.sdp(str(phone.law)))
        before, after = (int(re.search(r"o=- \d+ (\d+)", m.body)[1]) for m in (held, resumed))
        assert after == before + 1
        await phone.talk(tone(0.1, 8000))
        await until(lambda: handler.heard and handler.pulls > pulls)


async def test_a_call_tells_who_it_is_from_and_says_goodbye_before_the_bye(calls, phone):
    routes = ["Record-Route: <sip:near;lr>", "Record-Route: <sip:far;lr>"]
    answer = await phone.invite(phone.sdp("18 8 0"), headers=["X-Ticket: 42", *routes])
    assert " RTP/AVP 8 96\r" in answer.body
    assert "a=ptime:20" in answer.body
    assert answer["Record-Route"] == "<sip:near;lr>, <sip:far;lr>"
    started = await event(calls, "call.started")
    assert (started["caller_id"], started["called_id"]) == ("+15550100", "desk")
    assert started["parameters"] == {"x-ticket": "42"}
    calls.live[0].say(Say(text="Bye now."))
    calls.live[0].handle(Hangup())
    assert (await phone.next("BYE"))["Route"] == "<sip:near;lr>, <sip:far;lr>"
    assert sum(end - start for start, end in sounds(phone.audio, 8000)) >= 0.35
    assert pitch(phone.audio, 8000) == pytest.approx(440, abs=5)


async def test_an_invite_without_an_offer_gets_one(calls, phone):
    assert " RTP/AVP 0 8 101\r" in (await phone.invite("", answer=phone.sdp("8"))).body
    assert (await until(lambda: phone.rtp.got))[0][1] == 0x80 | 8
    await phone.invite("", answer=phone.sdp("0"))
    await until(lambda: phone.rtp.got[-1][1] == 0)


async def test_an_update_can_change_the_law_and_a_bad_change_alters_nothing(calls, phone):
    await phone.invite()
    assert (await phone.ask("UPDATE", phone.sdp("8"))).kind == 200
    assert (await phone.invite(phone.sdp("18"))).kind == 488
    assert (await phone.invite("m=audio x y z")).kind == 488
    phone.rtp.got.clear()
    assert (await until(lambda: phone.rtp.got))[-1][1] & 127 == 8
    assert (await phone.ask("BYE")).kind == 200
    assert await ended(calls) == "disconnected"


@pytest.mark.parametrize(
    ("old", "new", "logged"),
    [
        ("AVP 0 8", "AVP 18", "neither PCMU nor PCMA"),
        ("RTP/AVP", "RTP/SAVP", "encryption"),
        ("m=audio", "m=video", "no audio"),
        ("c=IN IP4 127.0.0.1", "c=IN IP4 127.0.0.2", "127.0.0.2, which is no --sip-peer"),
        ("c=IN IP4 127.0.0.1", "c=IN IP4 localhost", "no IP address"),
        ("v=0", "v=x", "malformed"),
    ],
)
async def test_an_offer_that_cannot_be_met_starts_no_call(calls, phone, caplog, old, new, logged):
    assert (await phone.invite(phone.sdp().replace(old, new))).kind == 488
    assert logged in caplog.text
    assert not calls.events


async def test_requests_outside_a_call_are_answered_and_forgotten(endpoint, calls, phone):
    assert (await phone.ask("OPTIONS")).kind == 200
    assert (await phone.ask("REGISTER")).kind == 405
    assert (await phone.ask("BYE")).kind == 481
    assert (await phone.ask("CANCEL")).kind == 481
    assert (await phone.invite(headers=["Require: 100rel"]))["Unsupported"] == "100rel"
    phone.receiver += ";tag=gone"
    assert (await phone.invite()).kind == 481
    assert not calls.live
    assert not endpoint._dialogs


async def test_a_full_or_closing_server_answers_503_so_that_a_trunk_fails_over(endpoint, calls):
    async def probe():
        return (await (await endpoint.phone()).ask("OPTIONS")).kind

    assert await probe() == 200
    phones = [await endpoint.phone() for _ in range(3)]
    assert [(await phone.invite()).kind for phone in phones] == [200, 200, 503]
    assert (await probe(), (await phones[0].ask("OPTIONS")).kind) == (503, 200)
    await calls.close()
    assert ((await (await endpoint.phone()).invite()).kind, await probe()) == (503, 503)
    assert calls.refusals == {"too_many_calls": 1, "unavailable": 1}


async def test_ports_run_out_and_come_back(serve, calls, caplog):
    pair = PortPairs("127.0.0.1", range(9000, 9900)).take()
    for each in pair:
        each.close()
    endpoint = await serve(calls, range(pair[0].port, pair[1].port + 1))
    first, second = await endpoint.phone(), await endpoint.phone()
    assert [(await each.invite()).kind for each in (first, second)] == [200, 503]
    assert "is in use" in caplog.text
    await first.close()

    async def gets_through():
        return (await second.invite()).kind == 200

    await until(gets_through)


async def test_a_stranger_gets_no_reply_and_a_via_cannot_aim_one(endpoint, calls, phone, caplog):
    stranger = await endpoint.phone("127.0.0.2")
    stranger.send(stranger.compose("INVITE", stranger.sdp()))
    aimed = f";received=127.0.0.2;rport={stranger.sip.port};branch=".encode()
    phone.send(phone.compose("OPTIONS").replace(b";branch=", aimed))
    await phone.next(200)
    assert not stranger.sip.got
    assert not calls.live
    assert "127.0.0.2, which is no --sip-peer" in caplog.text


async def test_repeated_requests_get_the_same_reply_and_do_nothing_twice(calls, phone):
    for method in ("INVITE", "INVITE", "BYE"):
        request = phone.compose(method, phone.sdp() if method == "INVITE" else "")
        phone.send(request)
        phone.send(request)
        replies = [await phone.next(lambda m: m["CSeq"][0] == str(phone.number)) for _ in "12"]
        assert replies[0] == replies[1]
        assert replies[0].kind == 200
        phone.receiver = replies[0]["To"]
        phone.send(phone.compose("ACK"))
    assert (await phone.invite()).kind == 481
    assert [each["type"] for each in calls.events] == ["call.started", "call.ended"]


async def test_the_answer_and_the_bye_are_repeated_until_they_arrive(serve, calls):
    endpoint = await serve(calls, resend_s=0.04)
    phone = await endpoint.phone()
    await phone.invite(ack=False)
    await phone.next(200)
    assert not phone.rtp.got
    phone.send(phone.compose("ACK"))
    await event(calls, "call.started")
    calls.live[0].end("hangup")
    bye = await phone.next("BYE")
    assert await phone.next("BYE") == bye
    phone.respond(bye, 200)
    await phone.ask("OPTIONS")
    count = len(phone.sip.got)
    await until(lambda: not endpoint._dialogs)  # it is kept for as long as it may repeat anything
    await phone.ask("OPTIONS")
    assert len(phone.sip.got) == count + 1


async def test_a_caller_that_never_acknowledges_is_dropped_and_nothing_is_left(serve, calls):
    endpoint = await serve(calls, resend_s=0.002)
    tasks = asyncio.all_tasks()
    phone = await endpoint.phone()
    await phone.invite(ack=False)
    assert await ended(calls) == "peer_timeout"
    await phone.next("BYE")
    await until(lambda: not (endpoint._dialogs or endpoint._ended or asyncio.all_tasks() - tasks))


async def test_a_cancel_that_crosses_the_answer_leaves_the_call_to_its_bye(calls, phone):
    await phone.invite(ack=False, branch="z9hG4bKone")
    assert (await phone.ask("CANCEL", branch="z9hG4bKone")).kind == 200
    phone.send(phone.compose("ACK"))
    assert (await phone.ask("BYE")).kind == 200
    assert await ended(calls) == "disconnected"


async def test_a_bye_with_the_wrong_tag_ends_nothing(calls, phone):
    await phone.invite()
    phone.receiver += "x"
    assert (await phone.ask("BYE")).kind == 481
    assert len(calls.live) == 1


@pytest.mark.parametrize(
    ("way", "logged"), [("sendrecv", "no audio has come for 0.1 s"), ("sendonly", "hold for 0.3 s")]
)
async def test_silence_and_endless_hold_end_a_call(serve, calls, caplog, way, logged):
    phone = await (await serve(calls, media_s=0.1, hold_s=0.3)).phone()
    await phone.invite(phone.sdp(way=way))
    await phone.next("BYE")
    assert await ended(calls) == "peer_timeout"
    assert logged in caplog.text


async def test_reports_go_to_the_next_port(calls, phone):
    await phone.invite()
    await until(lambda: phone.rtp.got)
    await phone.talk(tone(0.1, 8000))
    leg = calls.live[0].leg
    await until(lambda: leg.figures()["packets_received"] == 5)
    leg._session._send_report()
    report = (await until(lambda: phone.rtcp.got))[-1]
    assert struct.unpack_from("!BB", report) == (0x81, 200)
    assert report[4:8] == phone.rtp.got[0][8:12]


async def test_a_dialled_call_follows_the_answer_not_the_ringing(serve, calls):
    endpoint = await serve(calls, resend_s=0.1)
    phone = await endpoint.phone()
    dialling, invite = await ring(endpoint, phone)
    assert await phone.next("INVITE") == invite
    assert invite["From"].startswith("<sip:5550199@127.0.0.1:")
    phone.respond(invite, 180)
    more = ["Record-Route: <sip:far;lr>, <sip:near;lr>", "Session-Expires: 1;refresher=uas"]
    for _ in "12":
        phone.respond(invite, 200, phone.sdp(), more)
        ack = await phone.next("ACK")
        assert ack.text.startswith("ACK sip:line@")
        assert ack["Route"] == "<sip:near;lr>, <sip:far;lr>"
    call = await dialling
    assert call.describe()["called_id"] == "+15550100"
    assert not [task for task in asyncio.all_tasks() if "SessionTimer" in repr(task)]
    call.end("hangup")
    assert (await phone.next("BYE"))["To"].endswith(";tag=phone")


async def test_what_plays_while_it_rings_is_not_heard(serve):
    calls = ContractCalls()
    endpoint = await serve(calls)
    phone = await endpoint.phone()
    dialling, invite = await ring(endpoint, phone)
    phone.respond(invite, 183, phone.sdp())
    await phone.talk(tone(0.2, 8000))
    await phone.ask("OPTIONS")
    phone.respond(invite, 200, phone.sdp())
    await dialling
    await phone.press("1")
    await until(lambda: calls.handler.digits)
    await calls.leg.close()
    assert not calls.handler.heard


async def test_a_refusal_is_acknowledged_and_reported(endpoint, calls, phone):
    dialling, invite = await ring(endpoint, phone)
    for _ in "12":
        phone.respond(invite, 486)
        assert (await phone.next("ACK"))["Via"] == invite["Via"]
    with pytest.raises(ApiError, match="486"):
        await dialling
    assert await ended(calls) == "rejected"


@pytest.mark.parametrize("final", [487, 200])
async def test_ringing_too_long_is_cancelled_even_if_the_answer_crosses(serve, calls, final):
    endpoint = await serve(calls, ring_s=0.05)
    phone = await endpoint.phone()
    dialling, invite = await ring(endpoint, phone)
    with pytest.raises(ApiError, match="nobody answered"):
        await dialling
    assert not phone.all("CANCEL")  # it may only follow a provisional response
    phone.respond(invite, 180)
    cancel = await phone.next("CANCEL")
    assert cancel["Via"] == invite["Via"]
    phone.respond(cancel, 200)
    phone.respond(invite, final, phone.sdp())
    await phone.next("ACK")
    if final == 200:
        await phone.next("BYE")
    assert not phone.rtp.got


async def test_a_call_that_is_ended_while_it_rings_is_cancelled(endpoint, calls, phone):
    dialling, invite = await ring(endpoint, phone)
    phone.respond(invite, 180)
    await phone.ask("OPTIONS")
    calls.live[0].end("hangup")
    await phone.next("CANCEL")
    with pytest.raises(ApiError, match="while it rang"):
        await dialling


async def test_dialling_a_peer_that_is_mute_fails(serve, calls):
    endpoint = await serve(calls, resend_s=0.002)
    with pytest.raises(ApiError, match="does not respond"):
        await endpoint.dial((await endpoint.phone()).uri, "me")


async def test_an_answer_cannot_aim_the_audio_at_a_stranger(endpoint, calls, phone):
    stranger = await endpoint.phone("127.0.0.2")
    dialling, invite = await ring(endpoint, phone)
    phone.respond(invite, 200, stranger.sdp())
    with pytest.raises(ApiError, match="no --sip-peer"):
        await dialling
    await phone.next("BYE")
    assert not (stranger.rtp.got or stranger.rtcp.got)


async def test_mangled_messages_cost_another_call_nothing(endpoint, calls, caplog, monkeypatch):
    monkeypatch.setattr("media_server.transports.sip.endpoint._CALL_BURST", 10_000)
    bystander, phone, chance = await endpoint.phone(), await endpoint.phone(), random.Random(7)
    await bystander.invite()
    first = calls.live[0]
    await phone.invite()
    await until(lambda: phone.rtp.got)
    source = "127.0.0.1", phone.sip.port
    for index in range(1000):
        method = chance.choice(["INVITE", "INVITE", "UPDATE", "ACK", "OPTIONS", "REFER", "PRACK"])
        # With rport, replies go to the phone whatever becomes of its Via's port.
        head, tail = phone.compose(method, phone.sdp()).split(b";branch=")
        data = head + b";rport;branch=" + mutated(tail, chance)
        if b"m=audio %d " % phone.rtp.port in data:
            endpoint._receive(data, source)
        kind = chance.choice([0, 8, 96, 13, 72])
        phone.rtp.send(mutated(phone.packet(kind, chance.randbytes(8)), chance), phone.media)
        report = mutated(struct.pack("!BBH24x", 0x80, 200, 6), chance)
        phone.rtcp.send(report, (phone.media[0], phone.media[1] + 1))
        if index % 2:
            await asyncio.sleep(0)
    assert len(caplog.records) < 200
    assert first.state == "active"
    assert (await bystander.ask("BYE")).kind == 200


async def test_a_flood_is_cut_short_and_logged(calls, phone, caplog):
    await phone.invite()
    await until(lambda: phone.rtp.got)
    leg, now = calls.live[0].leg, asyncio.get_running_loop().time
    began, sent = now(), 0

    def allowed_messages():
        return 200 + 20 * (now() - began)

    def allowed_packets():
        return 1000 + 300 * (now() - began)

    async with asyncio.timeout(60):
        while sent < 1.5 * allowed_packets():
            sent += 1
            phone.rtp.send(phone.packet(0, bytes(8)), phone.media)
            if sent % 4 == 0:
                phone.send(phone.compose("OPTIONS"))
            await asyncio.sleep(0)  # so that the server reads each one, and the kernel drops none
    await until(lambda: "flood of SIP" in caplog.text and "flood of audio" in caplog.text)
    answered = [reply for reply in phone.all(200) if reply["CSeq"].endswith("OPTIONS")]
    assert 190 <= len(answered) <= allowed_messages()
    assert 1000 <= leg.figures()["packets_received"] <= allowed_packets()


@pytest.mark.parametrize(
    ("change", "logged"),
    [
        (lambda data: data[:-20], "truncated"),
        (lambda data: data[:60], "no from header"),
        (lambda data: data.replace(b"1 INVITE", b"x INVITE"), "malformed"),
        (lambda data: data.replace(b"1 INVITE", b"1 BYE"), "CSeq"),
        (lambda data: data + bytes(20_000), "too long"),
    ],
)
async def test_a_broken_message_is_logged_and_dropped(calls, phone, caplog, change, logged):
    phone.send(change(phone.compose("INVITE", phone.sdp())))
    await until(lambda: logged in caplog.text)
    assert not calls.events


async def test_mangled_sdp_is_refused_or_answered(phone):
    chance, answered = random.Random(7), 0
    for _ in range(1000):
        text = mutated(phone.sdp().encode(), chance).decode(errors="replace")
        with suppress(BadSdp):
            negotiated = read_media(text, IpAllowlist(), 4)
            assert Descriptions("127.0.0.1", 2).answer(text, negotiated).audio.port == 2
            answered += 1
    assert 100 < answered < 900


def test_nothing_but_an_address_gets_into_the_headers():
    assert parse_target("sip:+15550100@[::1];user=phone") == ("::1", 5060)
    assert parse_target("SIP:pbx.example:5080") == ("pbx.example", 5080)
    chance, passed = random.Random(7), []
    for _ in range(2000):
        uri = mutated(b"sip:+15550100@127.0.0.1:5060", chance).decode(errors="replace")
        with suppress(ApiError):
            assert 0 < parse_target(uri)[1] < 65536
            passed.append(uri)
    assert passed
    assert not re.search(r'[^!-~]|[<>"?;]', "".join(passed))


def test_a_direction_for_the_whole_session_counts():
    sdp = "v=0\nc=IN IP4 127.0.0.1\na=sendonly\nm=video 4 RTP/AVP 96\nm=audio 6 RTP/AVP 0\n"
    ours = Descriptions("127.0.0.1", 2)
    assert ours.answer(sdp, read_media(sdp, IpAllowlist(), 4)).audio.direction == "recvonly"
    assert [(each.media, each.port) for each in ours.offer().media] == [("video", 0), ("audio", 2)]
