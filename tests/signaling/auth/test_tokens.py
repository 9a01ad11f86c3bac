import asyncio
import time
from contextlib import AsyncExitStack

import aiohttp
import pytest

from sayline.bench.simulators.webrtc_caller import Caller
from signaling.auth.holders import Holders
from signaling.auth.signing import Signer, _encode, _mac
from tests.support.doubles import until
from tests.support.servers import tone_server
from tests.support.socket_calls import bearing, next_event, refusal, socket_call

KEY = bearing("first")


@pytest.fixture
async def http():
    async with tone_server(api_key=("first", "second")) as http:
        yield http


async def new_token(http, key=KEY, **order):
    response = await http.post("/v1/tokens", headers=key, json=order or None)
    assert response.status == 201
    return (await response.json())["token"]


async def test_a_token_opens_a_call_and_controls_only_that(http):
    mine, theirs = await new_token(http, control=True), await new_token(http)
    socket, id = await socket_call(http, protocols=["sayline", f"sayline-key.{mine}"])
    _, other_id = await socket_call(http, headers=bearing(theirs))
    for method, tail in [("GET", ""), ("POST", "/interrupt"), ("GET", "/events"), ("DELETE", "")]:
        response = await http.request(method, f"/v1/calls/{other_id}{tail}", headers=bearing(mine))
        assert await refusal(response) == (404, "call_not_found")
    said = await http.post(f"/v1/calls/{id}/say", json={"text": "Hi."}, headers=bearing(mine))
    assert said.status == 202
    assert (await http.delete(f"/v1/calls/{id}", headers=bearing(mine))).status == 200
    assert (await next_event(socket, "call.ended"))["reason"] == "hangup"
    assert (await http.get(f"/v1/calls/{other_id}", headers=KEY)).status == 200


async def test_a_token_can_do_nothing_else(http):
    token = bearing(await new_token(http))
    described = await (await http.get("/openapi.json")).json()
    allowed = set()
    for path, methods in described["paths"].items():
        for method, operation in methods.items():
            response = await http.request(method, path, headers=token)
            if operation["security"] and response.status not in (401, 403, 404):
                allowed.add(f"{method.upper()} {path}")
    openings = {"POST /v1/calls", "GET /v1/calls/socket"}
    assert allowed == {*openings, "GET /v1/agent", "GET /v1/voices", "GET /v1/ice"}
    dialled = await http.post("/v1/calls", json={"to": "sip:a@127.0.0.1"}, headers=token)
    assert await refusal(dialled) == (403, "forbidden_for_token")


async def test_a_second_call_ends_the_first(http):
    token = bearing(await new_token(http))
    first, _ = await socket_call(http, headers=token)
    second, id = await socket_call(http, headers=token)
    assert (await next_event(first, "call.ended"))["reason"] == "replaced"
    listed = await (await http.get("/v1/calls", headers=KEY)).json()
    assert ([call["id"] for call in listed["data"]], second.closed) == ([id], False)


async def test_a_refused_request_leaves_the_call_up_and_a_full_server_still_replaces_it():
    sdp = {"Content-Type": "application/sdp"}
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    async with tone_server(api_key=("first",), max_calls=2) as http:
        tokens = [bearing(await new_token(http)) for _ in range(3)]
        (first, id), (second, _) = [await socket_call(http, headers=each) for each in tokens[:2]]
        for method, path, headers, body, status in [
            ("POST", "/v1/calls", {}, "v=0", 415),
            ("POST", "/v1/calls", sdp, "v=0", 400),
            ("POST", "/v1/calls", {"Content-Type": "application/json"}, "{}", 400),
            ("GET", "/v1/calls/socket?rate=1", {}, None, 400),
            ("GET", "/v1/calls/socket", {}, None, 400),
            ("GET", "/v1/calls/socket", upgrade, None, 400),
        ]:
            async with http.request(method, path, headers=tokens[0] | headers, data=body) as reply:
                assert reply.status == status, (method, path)
            shown = await (await http.get(f"/v1/calls/{id}", headers=tokens[0])).json()
            assert shown["state"] == "active"

        async with AsyncExitStack() as stack:
            callers = [Caller(), Caller()]
            for caller in callers:
                stack.push_async_callback(caller.close)
            offers = [await caller.offer() for caller in callers]
            replies = await asyncio.gather(
                *(
                    http.post("/v1/calls", headers=token | sdp, data=offer)
                    for token, offer in zip(tokens, offers, strict=False)
                )
            )
            assert [reply.status for reply in replies] == [201, 201]
            for socket in (first, second):
                assert (await next_event(socket, "call.ended"))["reason"] == "replaced"
            newcomer = await http.post("/v1/calls", headers=tokens[2] | sdp, data=offers[0])
            assert await refusal(newcomer) == (503, "too_many_calls")
            stats = await (await http.get("/v1/stats", headers=KEY)).json()
            assert (stats["active_calls"], stats["max_calls"]) == (2, 2)


async def test_events_sockets_are_bounded_and_a_token_cannot_keep_a_back_end_out(http):
    token = bearing(await new_token(http))
    _call, id = await socket_call(http, headers=token)
    path, sockets = f"/v1/calls/{id}/events", []
    for headers, most in [(token, 4), (KEY, 64)]:
        sockets += [await http.ws_connect(path, headers=headers) for _ in range(most)]
        assert await refusal(await http.get(path, headers=headers)) == (429, "queue_full")

    async def has_room():
        return (await http.get(path, headers=token)).status != 429

    await asyncio.gather(*(socket.close() for socket in sockets))
    await until(has_room)


def test_the_table_of_holders_is_bounded_and_keeps_those_with_a_call(monkeypatch):
    monkeypatch.setattr("signaling.auth.holders._MAX_HOLDERS", 3)
    holders = Holders()
    busy, old, recent = map(holders.get, ["busy", "old", "recent"])
    busy.calls.append(object())
    holders.get("new")
    assert (holders.get("busy"), holders.get("recent")) == (busy, recent)
    assert holders.get("old") is not old


async def test_an_expired_token_keeps_its_call_but_opens_no_other(http, monkeypatch):
    token = bearing(await new_token(http, expires_in=5))
    socket, id = await socket_call(http, headers=token)
    later = time.time() + 7
    monkeypatch.setattr(time, "time", lambda: later)
    assert await refusal(await http.post("/v1/calls", headers=token)) == (401, "token_expired")
    assert (await http.get(f"/v1/calls/{id}", headers=token)).status == 200
    assert not socket.closed


async def test_a_token_works_wherever_its_key_does(http):
    tokens = [await new_token(http, bearing(key)) for key in ("first", "second")]
    async with tone_server(api_key=("second",)) as other:
        statuses = [(await other.get("/v1/agent", headers=bearing(t))).status for t in tokens]
    assert statuses == [401, 200]


@pytest.mark.parametrize(
    "order", [{"expires_in": 0}, {"expires_in": "60"}, {"calls": 2}, {"control": "yes"}]
)
async def test_a_bad_order_is_refused(http, order):
    response = await http.post("/v1/tokens", headers=KEY, json=order)
    assert await refusal(response) == (400, "invalid_request")


def test_a_signature_covers_every_character_and_its_purpose():
    signer = Signer(["first"], "one")
    text = signer.sign(b"payload", 99)
    token = signer.open(text)
    assert (token.payload, token.expires_at) == (b"payload", 99)
    assert Signer(["first"], "another").open(text) is None
    changed = [text[:i] + "AB"[text[i] == "A"] + text[i + 1 :] for i in range(len(text))]
    assert {signer.open(each) for each in [*changed, "", "é", text[:-1], f"{text}="]} == {None}


def test_with_no_secret_anyone_can_sign_but_too_short_a_body_is_still_no_proof():
    signer = Signer([], "one")
    assert signer.open(_encode(_mac(signer._keys[""], b"abc") + b"abc")) is None


async def test_without_keys_another_site_gets_no_token_and_no_socket():
    elsewhere = {"Origin": "https://elsewhere.example"}
    async with tone_server() as http:
        assert (await http.post("/v1/tokens", headers=elsewhere)).status == 403
        for path in ("/v1/calls/socket", "/v1/events", "/v1/realtime", "/v1/telephony/twilio"):
            for headers in (elsewhere, {"Host": "rebound.example"}):
                with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
                    await http.ws_connect(path, headers=headers)
