"""What logs hold, and what they never do."""

import asyncio
import json
import logging
import subprocess
import sys
from urllib.parse import urlsplit

import aiohttp
import pytest
from aiohttp import web

from chat_engine.remote.model import RemoteChatModel
from sayline.app.agent_models import AgentModels
from sayline.bench.simulators.webrtc_caller import dial
from sayline_core.logs.setup import JsonLines, TextLines
from tests.support.agent import ScriptedEar
from tests.support.chat_server import chat_server
from tests.support.doubles import ToneBackend
from tests.support.servers import served, tone_server
from tts_engine.engine.engine import Engine

SECRET = "rhubarb"
FORGERY = f"{SECRET}\n12:00:00 ERROR forged\r\x1b[2K\u2028\x85{{}}"


@pytest.fixture
def log(caplog):
    """All that is logged, as the server would write it."""
    caplog.set_level(logging.INFO)
    caplog.handler.setFormatter(JsonLines(allows_text=False))
    return caplog


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


async def test_a_real_server_logs_json_with_ids_and_no_words_or_keys():
    key = f"key-{SECRET}"
    flags = ["--engine", "piper", "--log-format", "json", "--api-key", key]
    with served(*flags, "--carrier-secret", f"carrier-{SECRET}-0123456789") as server:
        headers = {"Authorization": f"Bearer {key}"}
        async with aiohttp.ClientSession(server.url, headers=headers) as http:
            async with dial(http) as caller:
                caller.send("say", text=f"Some {SECRET}.")
                caller.send("say", text="Hi.", voice=SECRET)
                caller.channel.send(SECRET)
                await caller.expect("speech.ended", reason="completed")
                await http.delete(f"/v1/calls/{caller.id}", headers={"X-Request-ID": "mine"})
            speech = await http.post("/v1/audio/speech", json={"input": SECRET})
            assert speech.ok and await speech.read()
            await http.get(f"/tts?text={SECRET}&speed_factor={SECRET}")
            await http.post(f"/v1/telephony/telnyx/carrier-{SECRET}-0123456789")
            await http.get(f"/v1/calls/{SECRET}", headers={"X-Request-ID": f"{SECRET} pie"})
            missing = await http.get(f"/{SECRET}")
            await http.get("/health")
            offer = [f"sayline-key.{key}"]
            await (await http.ws_connect("/v1/audio/stream", protocols=offer)).close()
        reader, writer = await asyncio.open_connection(*urlsplit(server.url).netloc.split(":"))
        writer.write(f"GET /?{SECRET} HTTP/1.1\r\nBad header {SECRET}\r\n\r\n".encode())
        assert b" 400 " in await reader.readline()
        writer.close()
        server.process.terminate()
        await asyncio.to_thread(server.process.wait, 60)
        text = server.log.read_text()
    assert SECRET not in text
    found = {line["message"].partition(" in ")[0]: line for line in lines(text)}
    assert found[f"{caller.id} started"]["call_id"] == caller.id
    assert found["POST /v1/calls 201"]["call_id"] == caller.id
    for line in (found[f"{caller.id} ended: hangup"], found["DELETE /v1/calls/{id} 200"]):
        assert (line["call_id"], line["request_id"]) == (caller.id, "mine")
    spoken = found["POST /v1/audio/speech 200"]
    assert (spoken["request_id"], spoken["status"]) == (speech.headers["X-Request-ID"], 200)
    assert "call_id" not in spoken and "Refused a malformed request" in found
    assert found["GET other 404"]["request_id"] == missing.headers["X-Request-ID"]
    assert "/v1/telephony/telnyx/{secret}" in text and "/health" not in text


class Quoting(ToneBackend):
    def start(self, job):
        raise ValueError(f"cannot say {job.piece.text}")


async def test_failures_are_logged_without_the_words_that_they_quote(log):
    def refuse(body):
        return web.json_response({"error": body["messages"][-1]["content"]}, status=400)

    async with (
        chat_server(refuse) as chat,
        RemoteChatModel(chat.url, None, "scripted") as chat_model,
        tone_server(Quoting(), AgentModels(ScriptedEar(), chat_model)) as http,
        dial(http) as caller,
    ):
        caller.send("say", id="a", text=SECRET)
        await caller.expect("speech.ended", id="a", reason="error")
        caller.send("configure", agent=True)
        caller.send("ask", text=SECRET)
        assert SECRET in (await caller.expect("error", code="reply_failed"))["message"]
    ours = [line for line in lines(log.text) if line["logger"] != "aiohttp.access"]
    assert SECRET not in json.dumps(ours)
    assert "in start\\n" in log.text and "ValueError: [withheld]" in log.text
    (failure,) = (line for line in ours if line["message"].startswith("reply_failed"))
    assert failure["message"] == "reply_failed in a call: the chat server answered 400 [withheld]"
    assert "synthesis_failed in a call: the model could not speak [withheld]" in log.text
    assert failure["call_id"] == caller.id


async def test_calls_that_share_a_timer_keep_their_own_ids(log, monkeypatch):
    speak, requests = Engine.speak, []

    def fail_third(engine, request):
        if request.delivery != "call":  # the server's fixed phrases
            return speak(engine, request)
        requests.append(request)
        if len(requests) == 3:
            raise KeyError
        return speak(engine, request)

    monkeypatch.setattr(Engine, "speak", fail_third)
    async with tone_server() as http, dial(http), dial(http) as second:
        second.send("say", text="Hi.", id="a")
        second.send("say", text="Hi.")
        second.send("say", text="Hi.", id="c")  # started from the timer, once the first has played
        await second.expect("speech.ended", id="c")
    (line,) = (line for line in lines(log.text) if line["message"] == "Synthesis failed")
    assert (line["call_id"], line.get("request_id")) == (second.id, None)


@pytest.mark.parametrize("format", [TextLines, JsonLines])
async def test_text_is_logged_when_asked_for_and_cannot_forge_a_line(log, format):
    log.handler.setFormatter(format(allows_text=True))
    async with tone_server(log_text=True) as http, dial(http) as caller:
        logging.getLogger("media_server").error("Failed", exc_info=ValueError(FORGERY))
        caller.send("say", text=FORGERY[:17])
        await caller.expect("speech.ended")
    text = log.handler.stream.getvalue()
    assert f"Said: {SECRET}" in text and f"ValueError: {SECRET}" in text and "\x1b" not in text
    assert sum(not line.startswith(" ") for line in text.splitlines()) == len(log.records)


def chained():
    try:
        raise KeyError(SECRET)
    except KeyError as error:
        failure = ExceptionGroup(SECRET, [OSError(28, "No space left", SECRET)])
        failure.__cause__ = error
        return failure


@pytest.mark.parametrize(
    ("name", "message", "args", "error", "kept"),
    [
        ("piper", "Missing %d: %s", (3, SECRET), None, ["Missing 3: [withheld]"]),
        ("asyncio", f"Never retrieved\nfuture: {SECRET}", (), None, ["Never retrieved"]),
        ("tts_engine", "Failed", (), chained(), ["KeyError", "ExceptionGroup", "No space left"]),
        ("tts_engine", "Failed", (), RuntimeError("CUDA error: a fault"), ["CUDA error: a fault"]),
    ],
)
def test_what_is_withheld_leaves_the_cause(name, message, args, error, kept):
    record = logging.LogRecord(name, logging.ERROR, "", 0, message, args, error and (0, error, 0))
    text = TextLines(allows_text=False).format(record)
    assert SECRET not in text and all(part in text for part in kept)


def test_a_librarys_line_cannot_give_a_key_away_even_when_text_is_allowed():
    record = logging.makeLogRecord({"name": "aiohttp", "msg": "Protocols %r", "args": ([SECRET],)})
    assert SECRET not in TextLines(allows_text=True).format(record)


def python(code, **options):
    prelude = (
        "import logging, subprocess, sys; from sayline_core.logs.setup import *; start_logging()\n"
    )
    return subprocess.Popen([sys.executable, "-c", prelude + code], **options)


def test_a_worker_logs_as_its_parent_does():
    code = """
from sayline_core.child_config import config_line
choose_logging("json", True)
worker = "import logging; from sayline_core.child_config import read_config; "
worker += "logging.warning(read_config()['greeting'], exc_info=KeyError(7))"
subprocess.run([sys.executable, "-c", worker], input=config_line({"greeting": "Hi"}))
"""
    (line,) = lines(python(code, stderr=subprocess.PIPE, text=True).communicate(timeout=60)[1])
    assert (line["message"], line["exception"]) == ("Hi", "KeyError: 7")


def test_a_log_that_nobody_reads_holds_nothing_up():
    code = """
import sayline_core.logs.setup
sayline_core.logs.setup._MAX_WAITING_LINES = 10
with logging_without_waiting():
    for _ in range(500):
        logging.warning("x" * 4000)
    print(flush=True)
    sys.stdin.read()
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with python(code, **pipes) as process:
        assert process.stdout.readline() == b"\n"
        assert any(b"log lines were dropped" in line for line in process.stderr)


def test_a_process_exits_although_nobody_reads_its_log():
    code = """
with logging_without_waiting():
    for _ in range(500):
        logging.warning("x" * 4000)
logging.warning("after")
"""
    with python(code, stderr=subprocess.PIPE) as process:
        try:
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_queued_lines_keep_their_order_and_ids_and_a_faulty_one_shows_no_arguments():
    code = f"""
from sayline_core.logs.ids import add_log_ids
choose_logging("json", False)
with logging_without_waiting():
    add_log_ids(call_id="mine")
    logging.warning("first")
    logging.getLogger("sayline").warning("%d", "{SECRET}")
logging.warning("last")
"""
    text = python(code, stderr=subprocess.PIPE, text=True).communicate(timeout=60)[1]
    first, faulty, last = lines(text)
    assert (first["message"], first["call_id"], last["message"]) == ("first", "mine", "last")
    assert "could not be logged" in faulty["message"] and SECRET not in text
