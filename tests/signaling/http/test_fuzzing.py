"""Generated requests and messages get no 500, do not hang, and leave nothing behind."""

import asyncio
import json
import os
import random
import sys
from contextlib import AsyncExitStack

from media_server.call.messages import Message
from sayline.app.agent_models import AgentModels
from sayline.bench.simulators.webrtc_caller import dial
from tests.support.agent import ScriptedEar, ScriptedResponder
from tests.support.doubles import until
from tests.support.servers import get, tone_server
from tests.support.socket_calls import next_event, socket_call

EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "8")
HOOKS = """
import schemathesis
schemathesis.serializer.alias(["application/sdp", "application/trickle-ice-sdpfrag"], "text/plain")
"""
CONFIG = """
hooks = "hooks"
# A 504 is the answer to a deadline that the request itself has set.
checks.not_a_server_error.expected-statuses = ["2xx", "3xx", "4xx", "504"]
[[operations]]
include-name-regex = "^(GET|POST|PATCH) /v1/calls/.id"
parameters = {{ "path.id" = "{call_id}" }}
# Left to itself, it would find the call in a listing and hang up.
[[operations]]
include-name-regex = "^DELETE /v1/calls/.id.$|/hangup$"
parameters = {{ "path.id" = "call_local_0_gone" }}
"""
VALUES = [
    *(None, True, False, 0, -1, 1, 0.5, 1000, 2**70, 1e308, float("nan"), [], {}, [[]], [None]),
    *("", " ", "a", "440", "Hello there. ", "\0", "\ud800", "é" * 200, "<laugh>", "semantic_vad"),
    *(["yes"], ["?"], [{"name": "clock"}], [{"name": "a b", "parameters": 1}]),
]


def models():
    return AgentModels(ScriptedEar(), ScriptedResponder())


async def is_idle(http):
    stats = await get(http, "/v1/stats")
    return not (stats["active_calls"] or stats["active_requests"])


async def test_schemathesis_finds_no_fault(tmp_path, caplog):
    async with (
        tone_server(agent_models=models(), api_key=("key",)) as http,
        AsyncExitStack() as stack,
    ):
        http.headers["Authorization"] = "Bearer key"
        caller = await stack.enter_async_context(dial(http))
        (tmp_path / "hooks.py").write_text(HOOKS)
        (tmp_path / "schemathesis.toml").write_text(CONFIG.format(call_id=caller.id))
        checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{http._base_url}/openapi.json"),
            *("--header", "Authorization: Bearer key", "--checks", checks, "--no-color"),
            *("--phases", "fuzzing", "--seed", "1", "--max-examples", EXAMPLES),
            *("--request-timeout", "30", "--suppress-health-check", "all"),
            *("--exclude-path", "/health", "--generation-database", "none"),
            cwd=tmp_path,
            stdout=asyncio.subprocess.PIPE,
        )
        report = (await process.communicate())[0].decode()
        assert process.returncode == 0 and "Tested: " in report, report
        caller.send("interrupt")
        caller.send("say", id="after", text="Hi.")
        await caller.expect("speech.ended", id="after", reason="completed")
        assert (await http.delete(f"/v1/calls/{caller.id}")).ok
        await until(lambda: is_idle(http))
    # aiohttp reports the malformed request with which Schemathesis begins.
    assert not [each for each in caplog.records if each.exc_info and each.name != "aiohttp.server"]


def random_message(chance):
    kind = chance.choice([each for each in Message.__args__ if each.__name__ != "Hangup"])
    fields = {name: chance.choice(VALUES) for name in kind.model_fields if chance.random() < 0.2}
    required = {"say": {"text": "Hi."}, "ask": {"text": "Hi."}, "talk": {"pressed": True}}
    type = kind.model_fields["type"].default
    text = json.dumps({"type": type, **required.get(type, {}), **fields})
    return text[: chance.randrange(len(text))] if chance.random() < 0.05 else text


async def test_no_message_breaks_a_call(caplog):
    chance = random.Random(0)
    async with tone_server(agent_models=models()) as http:
        await get(http, "/v1/stats")
        tasks = len(asyncio.all_tasks())
        socket, _ = await socket_call(http)
        for round in range(int(EXAMPLES)):
            await socket.send_json({"type": "configure", "agent": bool(round % 2)})
            for _ in range(200):
                await socket.send_str(random_message(chance))
            for message in ({"type": "configure", "push_to_talk": False}, {"type": "interrupt"}):
                await socket.send_json(message)
            await socket.send_json({"type": "say", "id": f"last {round}", "text": "Hi"})
            while (await next_event(socket, "speech.ended"))["id"] != f"last {round}":
                pass
        await socket.close()
        await until(lambda: is_idle(http))
        await until(lambda: len(asyncio.all_tasks()) <= tasks)
    assert not [record for record in caplog.records if record.exc_info]
