"""Real clients, unmodified. Each is greeted, speaks, speaks over the answer, and runs a tool."""

import asyncio
import json
import os
import shutil
import subprocess
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from openai import AsyncOpenAI, OpenAI

from chat_engine.interface import ToolCall
from tests.support.browser import browse, in_background
from tests.support.environments import CLIENTS, npm_package, python_with
from tests.support.realtime import COUNT, WEATHER, at_24k, encoded, message, realtime_server

AGENTS_SDK = "@openai/agents-realtime@0.20.0"
SLOW_INSTALL = pytest.mark.skipif(
    not os.environ.get("TEST_LIVEKIT"), reason="installs some 360 MB; set TEST_LIVEKIT=1"
)


def script(prompt):
    if prompt.messages[-1].role == "tool":
        return ["It is ", "sunny."]
    replies = [["Hi."], [COUNT], [ToolCall("call_1", "weather", '{"city": "Oslo"}')]]
    return replies[sum(message.role == "assistant" for message in prompt.messages)]


def serving():
    return realtime_server(script, api_key=("key",))


def check(server, sent, seen):
    assert (seen["errors"], seen["cities"]) == ([], ["Oslo"])
    assert seen["said"].startswith("Hi.Number 01.") and seen["said"].endswith("It is sunny.")
    roles, texts = zip(*server.asked(), strict=True)
    assert roles == ("user", "assistant") * 3 + ("tool",)
    assert texts[1:3] == ("Hi.", "Hello there.") and "sunny" in texts[6]
    assert COUNT.startswith(texts[3]) and len("Number") <= len(texts[3]) < len(COUNT) / 2
    assert [tool.name for tool in server.mind.prompts[-1].tools] == ["weather"]
    types = [event["type"] for event in sent]
    assert "conversation.item.truncated" in types
    errors = [event["error"]["code"] for event in sent if event["type"] == "error"]
    assert set(errors) <= {"response_cancel_not_active"}  # a client may cancel as the server does


async def test_the_openai_sdk(sent, speech):
    seen = {"cities": [], "errors": [], "said": ""}
    async with (
        serving() as server,
        AsyncOpenAI(base_url=f"{server.url}/v1", api_key="key") as sdk,
        sdk.realtime.connect(model="gpt-realtime") as line,
        asyncio.timeout(60),
    ):
        await line.session.update(session={"type": "realtime", "tools": [WEATHER]})
        await line.conversation.item.create(item=message("Greet me."))
        await line.response.create()
        playing, packets = None, 0
        async for event in line:
            if event.type == "response.output_audio.delta":
                playing, packets = event.item_id, packets + 1
                if packets == 50:
                    await line.input_audio_buffer.append(audio=encoded(at_24k(speech)))
            elif event.type == "input_audio_buffer.speech_started" and playing:
                await line.conversation.item.truncate(
                    item_id=playing, content_index=0, audio_end_ms=700
                )
            elif event.type == "response.output_audio_transcript.done":
                seen["said"] += event.transcript
                playing, packets = None, 0
            elif event.type == "response.function_call_arguments.done":
                seen["cities"].append(json.loads(event.arguments)["city"])
                result = {"type": "function_call_output", "call_id": event.call_id}
                await line.conversation.item.create(item=result | {"output": "sunny"})
                await line.response.create()
            elif event.type == "response.done" and seen["said"] == "Hi.":
                await line.input_audio_buffer.append(audio=encoded(at_24k(speech)))
            elif event.type == "response.done" and seen["said"].endswith("sunny."):
                break
    check(server, sent, seen)
    assert server.asked()[3] == ("assistant", "Number 01.")


@pytest.mark.parametrize("framework", ["pipecat", pytest.param("livekit", marks=SLOW_INSTALL)])
def test_an_agent_framework(framework, sent, speech, tmp_path):
    (recording := tmp_path / "speech.pcm").write_bytes(at_24k(speech) + bytes(9600))
    command = [python_with(framework), CLIENTS / f"{framework}_realtime.py"]
    with in_background(serving()) as server:
        done = subprocess.run(
            [*command, server.url, recording], capture_output=True, text=True, timeout=120
        )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    check(server, sent, json.loads(done.stdout))


@asynccontextmanager
async def other_site(script):
    async def page(_):
        return web.Response(text='<script src="sdk.js"></script>', content_type="text/html")

    async def sdk(_):
        return web.FileResponse(script, headers={"Content-Type": "text/javascript; charset=utf-8"})

    app = web.Application()
    app.add_routes([web.get("/", page), web.get("/sdk.js", sdk)])
    async with TestServer(app) as site:
        yield str(site.make_url("/"))


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
def test_the_agents_sdk_in_a_browser(sent, speech):
    bundle = npm_package(AGENTS_SDK) / "dist/bundle/openai-realtime-agents.umd.js"
    with (
        in_background(serving()) as server,
        in_background(other_site(bundle)) as site,
        OpenAI(base_url=f"{server.url}/v1", api_key="key") as back_end,
        browse(site) as page,
    ):
        secret = back_end.realtime.client_secrets.create().value
        given = {"url": server.url, "secret": secret, "speech": speech.tolist()}
        seen = page.evaluate((CLIENTS / "agents_realtime.js").read_text().rstrip(";\n"), given)
    check(server, sent, seen)
    assert seen["call_id"] == sent[0]["session"]["id"]
    assert (
        seen["said"] == f"Hi.{server.asked()[3][1]}It is sunny."
    )  # it too has only what was heard
