"""`/v1/calls/socket` on a real server."""

import asyncio
import json
from urllib.parse import quote

import aiohttp
import pytest

from sayline_core.audio.resampling import resample
from tests.support.audio import pitch, sounds
from tests.support.doubles import CHAR_S, until
from tests.support.servers import get, tone_server
from tests.support.sockets import PlainScript, far_end_on, farewell

PATH = "/v1/calls/socket"


@pytest.fixture
async def http():
    async with tone_server() as http:
        yield http


async def last_event(socket):
    texts = [message.data async for message in socket if isinstance(message.data, str)]
    return json.loads(texts[-1])


@pytest.mark.parametrize(
    ("query", "encoding", "rate"),
    [("", "pcm", 24000), ("?format=mulaw", "mulaw", 8000), ("?rate=44100", "pcm", 44100)],
)
async def test_a_goodbye_is_heard_whole_in_the_format_asked_for(http, query, encoding, rate):
    script = PlainScript(encoding, rate)
    async with far_end_on(await http.ws_connect(PATH + query), script) as caller:
        caller.send("say", text="Goodbye.")
        caller.send("hangup")
        await caller.carrying
    kinds = [event.get("reason", event["type"]) for event in caller.events]
    assert kinds == ["call.started", "speech.started", "completed", "hangup"]
    assert caller.socket.close_code == 1000
    spans = sounds(caller.audio, rate)
    assert sum(end - start for start, end in spans) == pytest.approx(8 * CHAR_S, abs=0.02)
    assert pitch(caller.audio, rate) == pytest.approx(440, abs=10)


async def test_speech_clears_the_voice(http, caller_speech):
    async with far_end_on(await http.ws_connect(PATH), PlainScript()) as caller:
        caller.send("say", text="And on it goes. " * 40)
        await until(lambda: caller.audio.any())
        assert (await get(http, "/v1/calls"))["data"][0]["transport"] == "websocket"
        await caller.talk(resample(caller_speech, 16000, 24000))
        await until(lambda: any(event.get("reason") == "barge_in" for event in caller.events))
        await until(lambda: caller.exchange.clears)


async def test_a_browser_gives_its_key_as_a_subprotocol():
    async with tone_server(api_key=("a key/1",)) as http:
        with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
            await http.ws_connect(PATH, protocols=["sayline", "sayline-key.other"])
        protocols = ["sayline", f"sayline-key.{quote('a key/1', safe='')}"]
        async with http.ws_connect(PATH, protocols=protocols) as socket:
            assert socket.protocol == "sayline"
            assert (await socket.receive_json())["type"] == "call.started"


@pytest.mark.parametrize(
    ("query", "param"),
    [("format=opus", "format"), ("rate=22051", "rate"), ("rate=", "rate"), ("rat=1", "rat")],
)
async def test_a_bad_query_names_its_field(http, query, param):
    async with http.get(f"{PATH}?{query}") as response:
        assert (response.status, (await response.json())["error"]["param"]) == (400, param)


async def test_only_a_websocket_takes_a_slot_and_closing_frees_it():
    async with tone_server(max_calls=1) as http:
        async with http.get(PATH) as response:
            assert response.status == 400
        async with http.ws_connect(PATH):
            with pytest.raises(aiohttp.WSServerHandshakeError, match="503"):
                await http.ws_connect(PATH)

        async def is_free():
            return not (await get(http, "/v1/calls"))["data"]

        await until(is_free)


async def test_a_bad_message_is_an_error_and_the_call_goes_on(http):
    async with far_end_on(await http.ws_connect(PATH), PlainScript()) as caller:
        caller.send("audio.played", id=10**6)
        caller.send("shout")
        caller.send("hangup")
        await caller.carrying
    assert [event.get("reason", event["type"]) for event in caller.events][1:] == [
        "error",
        "hangup",
    ]


@pytest.mark.parametrize(
    ("frame", "complaint"),
    [
        ('{"type": "audio.played", "id": "1"}', "without the number of a mark"),
        (bytes(250_000), "audio much faster than it can be spoken"),
    ],
    ids=["mark", "flood"],
)
async def test_a_broken_protocol_ends_the_call(http, caplog, frame, complaint):
    async with http.ws_connect(PATH + "?format=mulaw") as socket:
        await (socket.send_str if isinstance(frame, str) else socket.send_bytes)(frame)
        assert (await last_event(socket))["reason"] == "protocol_error"
    assert socket.close_code == 1008
    assert complaint in caplog.text


async def test_a_peer_that_answers_no_ping_is_given_up(http, caplog, monkeypatch):
    monkeypatch.setattr("signaling.calls.websocket.PING_AFTER_S", 0.05)
    async with http.ws_connect(PATH, autoping=False):
        await until(lambda: "websocket call whose peer has gone silent" in caplog.text)
        assert not (await get(http, "/v1/calls"))["data"]


async def test_a_shutdown_says_so():
    async with aiohttp.ClientSession() as own:
        async with tone_server() as http:
            socket = await own.ws_connect(http._base_url / PATH[1:])
            closing = asyncio.create_task(farewell(socket))
        assert (await closing)[0] == 1001
