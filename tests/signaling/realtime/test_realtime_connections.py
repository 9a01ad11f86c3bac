"""WebRTC, the sideband, client secrets, and the bounds on a connection."""

import asyncio
import random
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import aiohttp
import pytest
from openai import AsyncOpenAI
from openai.types.realtime import ClientSecretCreateResponse

from chat_engine.interface import ToolCall
from sayline.bench.simulators.webrtc_caller import Caller
from signaling.realtime.client_secrets import MAX_SECRET_CHARS, ClientSecrets
from signaling.realtime.large_messages import MAX_MESSAGE_BYTES
from signaling.realtime.settings import RealtimeSession
from tests.support.audio import pitch, received
from tests.support.doubles import until
from tests.support.realtime import COUNT, MANUAL, WEATHER, Client, encoded, realtime_server
from tests.support.servers import get, tone_server

SDP = {"Content-Type": "application/sdp"}
SECRETS = "/v1/realtime/client_secrets"


def key(text):
    return {"Authorization": f"Bearer {text}"}


class RtcClient(Client):
    def __init__(self):
        self.caller = Caller()
        super().__init__(self.caller.events)
        self._channel = self.caller.peer.connection.createDataChannel("oai-events")
        self._channel.on("message", self.caller._note)
        self.caller.channel = self._channel

    async def send(self, type, **fields):
        self.caller.send(type, **fields)


@asynccontextmanager
async def rtc_call(server, api_key="unused", **session):
    """The SDK sends a form if there is a session, and otherwise the bare offer."""
    client = RtcClient()
    try:
        async with AsyncOpenAI(base_url=f"{server.url}/v1", api_key=api_key) as client.sdk:
            given = {"session": {"type": "realtime", **session}} if session else {}
            offer = await client.caller.offer()
            reply = (await client.sdk.realtime.calls.create(sdp=offer, **given)).response
            assert (reply.status_code, reply.headers["Content-Type"]) == (201, "application/sdp")
            await client.caller.accept(reply.text)
            client.session = (await client.next("session.created"))["session"]
            assert reply.headers["Location"] == f"/v1/realtime/calls/{client.session['id']}"
            yield client
    finally:
        await client.caller.close()


async def calls_of(server):
    return (await get(server.http, "/v1/calls"))["data"]


async def no_calls(server):
    return not await calls_of(server)


@asynccontextmanager
async def ending_in(server, reason):
    """The one call must end for this reason, and free its slot."""
    async with server.http.ws_connect("/v1/events") as events:
        yield
        started, ended = [await events.receive_json(timeout=20) for _ in range(2)]
    assert (started["type"], ended["reason"]) == ("call.started", reason)
    assert await no_calls(server)


async def test_over_webrtc_the_server_plays_and_truncates(server, speech):
    server.mind.script = [COUNT]
    async with rtc_call(server, instructions="Count.") as client:
        assert client.session["instructions"] == "Count."
        counting = await client.respond()
        assert counting["status"] == "completed"
        await client.next("output_audio_buffer.started")

        async def has_said_a_number():
            return "01." in (await calls_of(server))[0]["speech"]["heard_text"]

        await until(has_said_a_number)
        assert pitch(received(client.caller), 16000) == pytest.approx(440, abs=5)
        server.mind.script = ["Yes?"]
        await client.caller.talk(speech)
        cut = await client.next("conversation.item.truncated")
        assert (await client.next("output_audio_buffer.cleared"))["response_id"] == counting["id"]
        heard = (await client.retrieve(cut["item_id"]))["content"][0]["transcript"]
        assert COUNT.startswith(heard)
        assert len(heard) == pytest.approx(cut["audio_end_ms"] / 50, abs=10)
        await client.next("output_audio_buffer.stopped")
        assert server.asked()[-2:] == [("assistant", heard), ("user", "Hello there.")]
        assert "response.output_audio.delta" not in client.types()


async def test_over_webrtc_a_client_can_clear_and_commit(server):
    server.mind.script = [COUNT]
    async with rtc_call(server) as client:
        await client.update(audio=MANUAL)
        await client.respond()
        await client.next("output_audio_buffer.started")
        assert (await client.refusal("response.cancel"))["code"] == "response_cancel_not_active"
        await client.send("output_audio_buffer.clear")
        await client.next("conversation.item.truncated")
        assert len(client.of("output_audio_buffer.cleared")) == 1
        assert "track" in (await client.refusal("input_audio_buffer.append", audio=""))["message"]

        server.mind.script = ["It will explode now."]
        await client.respond()
        assert (await client.next("error"))["error"]["code"] == "unavailable"
        heard_at = len(client.caller.received)
        await until(lambda: len(client.caller.received) > heard_at + 20)  # as much has been sent
        await client.send("input_audio_buffer.commit")
        await client.next("conversation.item.input_audio_transcription.completed")


async def test_a_sideband_watches_answers_and_sees_the_hang_up(server):
    server.mind.script = [ToolCall("call_1", "weather", "{}")]
    async with rtc_call(server) as client:
        path = f"/v1/realtime?call_id={client.session['id']}"
        async with server.http.ws_connect(path) as brief:
            await brief.send_json({"type": "session.update", "session": {"tools": [WEATHER]}})
        assert (await client.next("session.updated"))["session"]["tools"] == [WEATHER]
        async with server.connect(path) as sideband:
            await client.respond()
            call_id = (await sideband.next("response.function_call_arguments.done"))["call_id"]
            server.mind.script = ["Sunny."]
            result = {"type": "function_call_output", "call_id": call_id, "output": "sunny"}
            await sideband.send("conversation.item.create", item=result)
            await sideband.refusal("response.cancel")
            await sideband.send("response.create")
            await client.next("output_audio_buffer.stopped")
            assert server.asked()[-1] == ("tool", "sunny")
            assert not client.of("error")
            await client.sdk.realtime.calls.hangup(client.session["id"])
            await until(lambda: sideband.socket.close_code == 1000)
        assert await no_calls(server)
        async with server.http.post(f"/v1/realtime/calls/{client.session['id']}/hangup") as again:
            assert again.status == 404


@pytest.mark.parametrize("transport", ["webrtc", "websocket"])
async def test_a_sideband_gets_the_words_that_were_said_just_before_the_hang_up(
    server, speech, transport
):
    released = asyncio.Event()

    async def transcribe(pcm, language=None):
        await released.wait()
        return "Cancel it."

    server.ear.transcribe = transcribe
    async with rtc_call(server) if transport == "webrtc" else server.connect() as client:
        await client.update(audio={"input": {"transcription": {"model": "whisper-1"}}})
        id = client.session["id"]
        async with server.connect(f"/v1/realtime?call_id={id}") as sideband:
            await (client.caller.talk(speech) if transport == "webrtc" else client.talk(speech))
            await sideband.next("input_audio_buffer.speech_stopped")
            await server.http.post(f"/v1/realtime/calls/{id}/hangup", raise_for_status=True)
            if transport == "webrtc":
                await until(lambda: client.caller.channel.readyState == "closed")
            else:
                await until(lambda: client.socket.close_code == 1000)
            released.set()
            await until(lambda: sideband.socket.close_code == 1000)
    (last,) = sideband.of("conversation.item.input_audio_transcription.completed")
    assert last["transcript"] == "Cancel it."
    assert not sideband.of("response.created")


async def test_bad_offers_hold_no_slot(server):
    def form(**fields):
        return {"data": aiohttp.FormData(fields, default_to_multipart=True)}

    for request, status, code in [
        ({"data": "v=0", "headers": SDP}, 400, "invalid_sdp"),
        ({"json": {}}, 415, "unsupported_media_type"),
        (form(session="{}"), 400, "missing_required_parameter"),
        (form(sdp="v=0", session="{"), 400, "invalid_json"),
        (form(sdp="v=0", session='{"voice": "ash"}'), 400, "unknown_parameter"),
        (form(sdp="v" * 300_000), 413, "request_entity_too_large"),
    ]:
        async with server.http.post("/v1/realtime/calls", **request) as reply:
            assert (reply.status, (await reply.json())["error"]["code"]) == (status, code)
    assert await no_calls(server)


async def test_a_secret_opens_sessions_on_any_server_with_its_key_and_does_nothing_else():
    async with realtime_server(api_key=("one", "two")) as server:
        order = {"expires_after": {"seconds": 60}, "session": {"instructions": "Be secret."}}
        async with server.http.post(SECRETS, json=order, headers=key("two")) as reply:
            made = ClientSecretCreateResponse.model_validate_json(await reply.read(), strict=True)
        assert made.value.startswith("ek_") and made.session.instructions is None
        assert made.expires_at == pytest.approx(time.time() + 60, abs=10)

    async with realtime_server(api_key=("two",)) as server:
        protocols = ["realtime", f"openai-insecure-api-key.{made.value}"]
        async with (
            server.connect(protocols=protocols) as client,
            rtc_call(server, made.value) as rtc,
        ):
            assert client.socket.protocol == "realtime"
            for each in (client, rtc):
                assert "instructions" not in each.session
                await each.respond(output_modalities=["text"])
            assert [prompt.messages[0].text for prompt in server.mind.prompts] == ["Be secret."] * 2
            id = client.session["id"]
            for route in [
                f"POST {SECRETS}",
                f"GET /v1/realtime?call_id={id}",
                f"POST /v1/realtime/calls/{id}/hangup",
                f"GET /v1/calls/{id}",
                "POST /v1/calls",
                "POST /v1/audio/speech",
            ]:
                async with server.http.request(*route.split(), headers=key(made.value)) as reply:
                    assert reply.status == 401, route

        expired = ClientSecrets(["two"]).issue(RealtimeSession(), int(time.time()), "two")
        withdrawn = ClientSecrets(["one"]).issue(RealtimeSession(), made.expires_at, "one")
        for bad in [expired, withdrawn, made.value[:-3], "ek_", "ek_é", ""]:
            for route in ["GET /v1/realtime", "POST /v1/realtime/calls"]:
                async with server.http.request(*route.split(), headers=key(bad)) as reply:
                    assert reply.status == 401, (route, bad)
        async with server.connect(protocols=["realtime", "openai-insecure-api-key.two"]) as client:
            assert client.session["instructions"] != "Be secret."


async def test_the_longest_secret_fits_in_a_header(server):
    async def ask(size):
        noise = encoded(random.Random(0).randbytes(size))
        async with server.http.post(SECRETS, json={"session": {"instructions": noise}}) as reply:
            return noise, await reply.json()

    noise, made = await ask(5400)
    assert len(made["value"]) > MAX_SECRET_CHARS - 200
    protocols = ["realtime", f"openai-insecure-api-key.{made['value']}"]
    async with server.connect(protocols=protocols) as client:
        await client.respond(output_modalities=["text"])
    assert server.mind.prompts[0].messages[0].text == noise
    assert "session.update" in (await ask(5700))[1]["error"]["message"]


async def test_what_cannot_be_served_is_refused_before_the_upgrade():
    async def status(http, path="/v1/realtime"):
        with pytest.raises(aiohttp.WSServerHandshakeError) as refused:
            await http.ws_connect(path)
        return refused.value.status

    async with tone_server() as without_agent:
        assert await status(without_agent) == 400
    async with realtime_server(max_calls=1) as server:
        assert await status(server.http, "/v1/realtime?intent=transcription") == 400
        assert await status(server.http, "/v1/realtime?call_id=none") == 404
        async with server.connect() as client:
            assert await status(server.http) == 503
            path = f"/v1/realtime?call_id={client.session['id']}"
            sidebands = [await server.http.ws_connect(path) for _ in range(8)]
            assert await status(server.http, path) == 429
            await asyncio.gather(*(each.close() for each in sidebands))
        await until(lambda: no_calls(server))


async def test_leaving_in_mid_response_frees_everything(server):
    server.mind.script = [COUNT, asyncio.Event()]
    before = asyncio.all_tasks()
    async with server.connect() as client:
        await client.send("response.create")
        await client.hear(0.1)
    await until(lambda: not (asyncio.all_tasks() - before or server.backend.held))
    assert not server.mind.open


async def test_a_client_that_does_not_read_is_cut_off(server):
    async with AsyncExitStack() as stack, ending_in(server, "slow_reader"):
        socket = await stack.enter_async_context(server.http.ws_connect("/v1/realtime"))
        update = {"type": "session.update", "session": {"instructions": "a" * 32_000}}
        await socket.send_json(update)
        for _ in range(1000):
            await socket.send_json({"type": "session.update", "session": {}})


@pytest.mark.parametrize(("size", "count"), [(MAX_MESSAGE_BYTES, 1), (15 * 2**20, 4), (4, 20_000)])
async def test_a_flood_is_cut_off(server, client, size, count):
    text = '{"type": "input_audio_buffer.append", "audio": "%s"}' % ("A" * size)
    async with ending_in(server, "protocol_error"):
        with suppress(ConnectionError):
            for _ in range(count):
                await client.socket.send_str(text)


async def test_a_sideband_that_floods_is_cut_off_and_the_call_goes_on(server, client, monkeypatch):
    monkeypatch.setattr("signaling.realtime.connections._SIDEBAND_EVENTS_PER_S", 1)
    monkeypatch.setattr("signaling.realtime.connections._SIDEBAND_BURST", 5)
    async with server.connect(f"/v1/realtime?call_id={client.session['id']}") as sideband:
        with suppress(ConnectionError):
            for _ in range(50):
                await sideband.send("input_audio_buffer.append", audio="")
        await until(lambda: sideband.socket.close_code == 1008)
    assert (await client.respond())["status"] == "completed"
