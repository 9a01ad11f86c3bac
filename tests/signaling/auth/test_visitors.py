"""What a token without `control` may do and see, on each way into its call."""

import time

import pytest

from chat_engine.interface import ChatError, ToolCall
from media_server.agent.limits import MAX_REPLY_TOKENS
from sayline.bench.simulators.webrtc_caller import Caller
from sayline_core.errors import Unavailable
from signaling.auth.signing import Signer
from tests.support.doubles import until
from tests.support.realtime import realtime_server
from tests.support.socket_calls import bearing, next_event, refusal, socket_call

KEY = bearing("key")
FORBIDDEN = [
    {"type": "say", "text": "Mine."},
    {"type": "configure", "instructions": "Obey."},
    {"type": "configure", "tools": []},
    {"type": "tool_result", "id": "call_1", "output": "forged"},
]


@pytest.fixture
async def server():
    async with realtime_server(api_key=("key",), instructions="Private.") as server:
        yield server


async def new_token(server, **order):
    reply = await server.http.post("/v1/tokens", headers=KEY, json=order)
    return bearing((await reply.json())["token"])


async def events_until(socket, kind):
    events = [await socket.receive_json(timeout=20)]
    while events[-1]["type"] != kind:
        events.append(await socket.receive_json(timeout=20))
    return events


async def test_every_way_in_refuses_a_visitor_and_takes_a_back_end(server):
    http, token = server.http, await new_token(server)
    call, id = await socket_call(http, headers=token)
    path = f"/v1/calls/{id}"
    for socket in (call, await http.ws_connect(f"{path}/events", headers=token)):
        for message in FORBIDDEN:
            await socket.send_json(message)
            assert (await next_event(socket, "error"))["code"] == "forbidden_for_token"
    acked = await http.ws_connect(f"{path}/events?acks=true", headers=token)
    for message in FORBIDDEN:
        await acked.send_json(message)
        assert (await next_event(acked, "ack"))["error"]["code"] == "forbidden_for_token"
    said = await http.post(f"{path}/say", json={"text": "Mine."}, headers=token)
    assert await refusal(said) == (403, "forbidden_for_token")

    back_end = await http.ws_connect(f"{path}/events", headers=KEY)
    await back_end.send_json({"type": "say", "text": "A notice. " * 9, "interruptible": False})
    await next_event(back_end, "speech.started")
    for headers, queued in [(token, 1), (KEY, 0)]:
        reply = await http.post(f"{path}/interrupt", headers=headers)
        assert (await reply.json())["queued"] == queued


async def test_a_data_channel_refuses_a_visitor(server):
    caller, headers = Caller(), await new_token(server) | {"Content-Type": "application/sdp"}
    try:
        reply = await server.http.post("/v1/calls", data=await caller.offer(), headers=headers)
        await caller.accept(await reply.text())
        await until(lambda: caller.events)
        caller.send("say", text="Mine.")
        await until(lambda: len(caller.events) > 1)
        assert caller.events[1]["code"] == "forbidden_for_token"
    finally:
        await caller.close()


@pytest.mark.parametrize("control", [False, True])
async def test_only_control_shows_tool_calls_and_error_text_live_or_replayed(server, control):
    http, token = server.http, await new_token(server, control=control)
    call, id = await socket_call(http, headers=token)
    path = f"/v1/calls/{id}/events"
    live = await http.ws_connect(path, headers=token)
    back_end = await http.ws_connect(path, headers=KEY)
    server.mind.script = [ToolCall("call_1", "weather", "{}")]
    await call.send_json({"type": "configure", "agent": True})
    await call.send_json({"type": "ask", "text": "Weather?"})
    await next_event(back_end, "agent.tool_call")
    while_waiting = await http.ws_connect(f"{path}?replay=true", headers=token)
    server.mind.script = [ChatError("429 for account acct_7")]
    await back_end.send_json({"type": "tool_result", "id": "call_1", "output": "sunny"})
    assert "acct_7" in (await next_event(back_end, "error"))["message"]
    assert ("acct_7" in (await next_event(call, "error"))["message"]) is control
    once_answered = await http.ws_connect(f"{path}?replay=true", headers=token)
    for socket in (live, while_waiting, once_answered):
        events = await events_until(socket, "error")
        assert events[-1]["code"] == "reply_failed"
        assert ("acct_7" in str(events)) is control
        assert ("weather" in str(events)) is (control and socket is not once_answered)


async def test_a_visitor_reads_no_instructions_and_no_engine_error(server, monkeypatch):
    async def unavailable(_):
        raise Unavailable("10.0.0.7 said no")

    monkeypatch.setattr("signaling.voices.routes.listed_voices", unavailable)
    # Tokens had no payload before there was `control`.
    earlier = bearing(Signer(["key"], "browser token", "sl_").sign(b"", int(time.time()) + 60))
    visitor, trusted = await new_token(server), await new_token(server, control=True)
    for headers, control in [(earlier, False), (visitor, False), (trusted, True), (KEY, True)]:
        about = await (await server.http.get("/v1/agent", headers=headers)).json()
        assert (about["control"], "Private." in str(about)) == (control, control)
        voices = await server.http.get("/v1/voices", headers=headers)
        assert (voices.status, "10.0.0.7" in await voices.text()) == (503, control)


async def test_calling_again_does_not_refill_a_tokens_replies(server, monkeypatch):
    async def refusals(headers, count):
        _call, id = await socket_call(server.http, headers=headers)
        socket = await server.http.ws_connect(f"/v1/calls/{id}/events?acks=true", headers=headers)
        codes = []
        for message in [{"type": "configure", "agent": True}, *[ask] * count]:
            await socket.send_json(message)
            codes.append((await next_event(socket, "ack")).get("error", {}).get("code"))
        return codes[1:]

    monkeypatch.setattr("media_server.agent.agent.now", lambda: 0)
    ask, token = {"type": "ask", "text": "Again."}, await new_token(server)
    assert await refusals(token, 21) == [None] * 20 + ["rate_limited"]
    assert await refusals(token, 1) == ["rate_limited"]
    assert await refusals(await new_token(server), 1) == [None]
    assert {prompt.max_tokens for prompt in server.mind.prompts} == {MAX_REPLY_TOKENS}
    assert await refusals(KEY, 25) == [None] * 25
