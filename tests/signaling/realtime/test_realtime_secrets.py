"""What the holder of a client secret may see and spend."""

import zlib
from base64 import urlsafe_b64decode
from contextlib import AsyncExitStack, suppress

import aiohttp
import pytest

from chat_engine.interface import ChatError
from media_server.agent.limits import MAX_REPLY_TOKENS
from stt_engine.interface import TranscriptionError
from tests.support.doubles import until
from tests.support.realtime import MANUAL, encoded, message, realtime_server
from tests.support.socket_calls import bearing

KEY = bearing("key")
TEXT = {"output_modalities": ["text"]}


@pytest.fixture
async def server():
    async with realtime_server(api_key=("key",), instructions="Private rules.") as server:
        yield server


async def mint(server, **session):
    order = {"session": session}
    reply = await server.http.post("/v1/realtime/client_secrets", json=order, headers=KEY)
    assert "Private" not in await reply.text()
    return (await reply.json())["value"]


@pytest.mark.parametrize("minted", [{}, {"instructions": "Private plans."}])
async def test_a_holder_reads_only_the_instructions_that_it_wrote(server, minted):
    secret = await mint(server, **minted)
    data = urlsafe_b64decode(secret.removeprefix("ek_") + "==")
    for start in range(len(data)):
        with suppress(zlib.error):
            assert b"Private" not in zlib.decompress(data[start:])
    async with server.connect(headers=bearing(secret)) as client:
        await client.update(**client.session)
        await client.respond(**TEXT)
        expected = minted.get("instructions", "Private rules.")
        assert server.mind.prompts[-1].messages[0].text == expected
        await client.update(instructions="Mine.")
        assert client.session["instructions"] == "Mine."
        await client.send("conversation.item.create", item=message("Own.", "system", id="own"))
        assert (await client.retrieve("own"))["content"][0]["text"] == "Own."

        path = f"/v1/realtime?call_id={client.session['id']}"
        async with server.connect(path, headers=KEY) as sideband:
            await sideband.update(instructions="Private news.")
            assert sideband.session["instructions"] == "Private news."
            note = message("Private note.", "system", id="note")
            await sideband.send("conversation.item.create", item=note)
            assert (await sideband.retrieve("note"))["content"][0]["text"] == "Private note."
        await client.retrieve("note")
        assert len(client.of("session.updated")) == 3
        assert "Private" not in str(client.events)


async def test_only_a_sideband_reads_another_servers_error_text(server):
    server.mind.script = [ChatError("429 for acct_7")]
    server.ear.words = TranscriptionError("401 for acct_8")
    async with server.connect(headers=bearing(await mint(server, audio=MANUAL))) as client:
        path = f"/v1/realtime?call_id={client.session['id']}"
        async with server.connect(path, headers=KEY) as sideband:
            assert (await client.respond(**TEXT))["status"] == "failed"
            await client.append(bytes(9600))
            await client.send("input_audio_buffer.commit")
            for each in (client, sideband):
                await each.next("conversation.item.input_audio_transcription.failed")
    assert "acct_7" in str(sideband.events) and "acct_8" in str(sideband.events)
    assert "acct_" not in str(client.events)


async def test_a_secret_holds_four_sessions_at_a_time(server):
    secret = bearing(await mint(server))

    async def has_room():
        with suppress(aiohttp.WSServerHandshakeError):
            return await (await server.http.ws_connect("/v1/realtime", headers=secret)).close()

    async with AsyncExitStack() as stack:
        clients = [
            await stack.enter_async_context(server.connect(headers=secret)) for _ in range(4)
        ]
        with pytest.raises(aiohttp.WSServerHandshakeError, match="429"):
            await server.http.ws_connect("/v1/realtime", headers=secret)
        await stack.enter_async_context(server.connect(headers=bearing(await mint(server))))
        await clients[0].socket.close()
        await until(has_room)


async def test_what_a_secret_has_spent_stays_spent_in_its_next_session(server, monkeypatch):
    monkeypatch.setattr("media_server.agent.agent.now", lambda: 0)
    monkeypatch.setattr("signaling.realtime.secret_holder.now", lambda: 0)
    monkeypatch.setattr("signaling.auth.holders.MAX_RECORDING_MS", 1000)
    monkeypatch.setattr("signaling.auth.holders.CLIPS_PER_MINUTE", 1)
    secret, aside = bearing(await mint(server, audio=MANUAL)), TEXT | {"conversation": "none"}
    async with server.connect(headers=secret) as client:
        long = aside | {"input": [message("a" * 20_000)] * 2}
        assert (await client.refusal("response.create", response=long))["param"] == "response.input"
        for _ in range(20):
            await client.respond(**aside, max_output_tokens=4096)
        await client.append(bytes(43_200))
        await client.send("input_audio_buffer.commit")
        await client.next("input_audio_buffer.committed")
    assert {prompt.max_tokens for prompt in server.mind.prompts} == {MAX_REPLY_TOKENS}
    clip = {
        "type": "message",
        "role": "user",
        "content": [{"type": "input_audio", "audio": "AAAA"}],
    }
    async with server.connect(headers=secret) as client:
        for type, fields in [
            ("response.create", {"response": aside}),
            ("input_audio_buffer.append", {"audio": encoded(bytes(9600))}),
            ("input_audio_buffer.commit", {}),
            ("conversation.item.create", {"item": clip}),
        ]:
            assert (await client.refusal(type, **fields))["code"] == "rate_limited", type
