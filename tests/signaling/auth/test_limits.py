"""Past each limit comes a clear refusal, and the other calls go on."""

import asyncio
import json

import pytest
from yarl import URL

from media_server.call.limits import MAX_MESSAGES_AT_ONCE, CallLimits, UsageLimiter
from media_server.playout.speech_queue import MAX_UTTERANCE_CHARS
from sayline_core.shared_counters import SharedCounters
from signaling.auth.rate_limits import TOKEN_REQUESTS, RateLimited, RateLimiter
from tests.support.servers import get, tone_server
from tests.support.socket_calls import bearing, next_event, refusal, socket_call


async def test_each_key_has_its_own_requests_a_minute(monkeypatch):
    monkeypatch.setattr("signaling.auth.keys.time.time", lambda: 6045.0)
    async with tone_server(api_key=("first", "second"), max_requests=2) as http:
        replies = [await http.get("/v1/calls", headers=bearing("first")) for _ in range(3)]
        assert [reply.status for reply in replies[:2]] == [200, 200]
        assert await refusal(replies[2]) == (429, "rate_limited")
        assert replies[2].headers["Retry-After"] == "15"
        assert (await http.get("/v1/calls", headers=bearing("second"))).status == 200
        assert (await http.get("/health")).status == 200


def test_a_keys_requests_are_counted_over_the_node_and_start_again_each_minute(tmp_path):
    one, other = (RateLimiter(3, SharedCounters(1, 2, row, tmp_path / "tally")) for row in (0, 1))
    for rates in (one, other, one):
        rates.count_key(0, 60)
    with pytest.raises(RateLimited):
        other.count_key(0, 119)
    for _ in range(3):
        other.count_key(0, 120)
    with pytest.raises(RateLimited):
        one.count_key(0, 121)


def test_a_token_uses_up_only_its_own_requests():
    rates = RateLimiter(1, SharedCounters())
    for _ in range(TOKEN_REQUESTS):
        rates.count_token("greedy", 0)
    with pytest.raises(RateLimited):
        rates.count_token("greedy", 1)
    rates.count_token("modest", 1)
    rates.count_key(0, 1)
    rates.count_token("greedy", 60)


def test_speech_or_a_message_keeps_a_call_from_idling_but_not_past_its_length():
    meter = UsageLimiter(CallLimits(length_s=10, idle_s=1))
    assert not any(meter.count_packet(in_use=n % 50 == 0) for n in range(200))
    meter.count_message(0)
    assert [meter.count_packet(in_use=False) for _ in range(50)][-2:] == [None, "idle_timeout"]
    assert [meter.count_packet(in_use=True) for _ in range(250)][-2:] == [None, "max_duration"]


async def test_the_server_ends_a_call_that_is_idle_or_too_long():
    async with tone_server(idle_timeout=1, max_call_length=2) as http:
        (idle, _), (busy, _) = await socket_call(http), await socket_call(http)
        await busy.send_json({"type": "say", "text": "a" * 150})
        ends = await asyncio.gather(*(next_event(each, "call.ended") for each in (idle, busy)))
    assert [event["reason"] for event in ends] == ["idle_timeout", "max_duration"]


def test_the_longest_utterance_may_come_a_character_at_a_time():
    assert MAX_MESSAGES_AT_ONCE > MAX_UTTERANCE_CHARS


async def test_a_flood_of_messages_ends_only_its_own_call(monkeypatch):
    monkeypatch.setattr("media_server.call.limits.MAX_MESSAGES_AT_ONCE", 20)
    monkeypatch.setattr("media_server.call.limits.MESSAGES_PER_S", 1)
    async with tone_server() as http:
        (flooder, _), (other, other_id) = await socket_call(http), await socket_call(http)
        for _ in range(40):
            await flooder.send_str(json.dumps({"type": "interrupt"}))
        assert (await next_event(flooder, "error"))["code"] == "rate_limited"
        assert (await next_event(flooder, "call.ended"))["reason"] == "rate_limited"
        assert [call["id"] for call in (await get(http, "/v1/calls"))["data"]] == [other_id]
        assert not other.closed


@pytest.mark.parametrize("sent", [b"", b"GET /health HTTP/1.1\r\nHost: loc"])
async def test_a_connection_that_never_finishes_its_request_is_closed(monkeypatch, sent):
    monkeypatch.setattr("sayline.app.http_server._IDLE_CONNECTION_S", 0.1)
    async with tone_server() as http:
        url = URL(http._base_url)
        reader, writer = await asyncio.open_connection(url.host, url.port)
        writer.write(sent)
        assert await asyncio.wait_for(reader.read(), 20) == b""
        writer.close()
