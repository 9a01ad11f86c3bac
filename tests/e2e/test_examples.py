"""Runs each example as its reader would, against a real server with stand-ins for the models."""

import asyncio
import os
import re
import sys
import wave
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from chat_engine.remote.model import RemoteChatModel
from sayline.app.agent_models import AgentModels
from sayline.bench.simulators.webrtc_caller import dial
from tests.support.agent import ScriptedEar
from tests.support.audio_files import write_audio
from tests.support.chat_server import Call, chat_server
from tests.support.doubles import CHAR_S, ToneBackend
from tests.support.environments import python_with
from tests.support.servers import tone_server
from tests.support.speech import leave_phrases_unmade

ROOT = Path(__file__).parents[2]


@asynccontextmanager
async def example(name, http, *arguments, python=sys.executable):
    env = os.environ | {"SAYLINE_URL": str(http._base_url)}
    command = [python, ROOT / "examples" / name, *arguments]
    process = await asyncio.create_subprocess_exec(*command, env=env)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def cut_greeting_short(caller):
    await caller.expect("speech.started")
    caller.send("interrupt")
    await caller.expect("speech.ended")


async def test_the_bot_answers_in_the_callers_words_and_hangs_up(caller_speech):
    agent_models = AgentModels(ScriptedEar("Bye."))
    async with (
        tone_server(None, agent_models) as http,
        example("bot.py", http),
        dial(http) as caller,
    ):
        await cut_greeting_short(caller)
        await caller.talk(caller_speech[:12000])
        await caller.expect("speech.ended", reason="completed", heard_text="You said: Bye.")
        await caller.expect("call.ended", reason="hangup")


def test_the_bot_in_the_docs_is_the_one_that_is_tested():
    code = (ROOT / "examples" / "bot.py").read_text().split("\n", 2)[2]
    assert code in (ROOT / "docs" / "clients.md").read_text()
    assert len([line for line in code.splitlines() if line]) <= 20


async def test_the_agent_calls_the_tool_and_is_told_when_it_calls_it_wrongly():
    replies = iter(
        [
            [Call("local_time", {"zone": "../Atlantis"})],
            [Call("local_time", {"zone": "UTC"})],
            "Late.",
        ]
    )
    async with (
        chat_server(lambda _: next(replies)) as chat,
        RemoteChatModel(chat.url, None, "scripted") as chat_model,
        tone_server(None, AgentModels(ScriptedEar(), chat_model)) as http,
        example("agent_with_tool.py", http),
        dial(http) as caller,
    ):
        await cut_greeting_short(caller)
        caller.send("ask", text="What time is it?")
        await caller.expect("speech.ended", heard_text="Late.")
    request = chat.requests[-1]
    assert request["tools"][0]["function"]["name"] == "local_time"
    wrong, right = [turn["content"] for turn in request["messages"] if turn["role"] == "tool"]
    assert wrong.startswith("Error")
    assert re.fullmatch(r"\w+day, \d\d:\d\d", right)


async def test_pipecat_hears_and_speaks_through_it(caller_speech, tmp_path, monkeypatch):
    leave_phrases_unmade(monkeypatch)
    python = await asyncio.to_thread(python_with, "pipecat")
    files = question, answer = tmp_path / "question.wav", tmp_path / "answer.wav"
    write_audio(question, caller_speech, 16000)
    ear, voice = ScriptedEar("Wait a moment."), ToneBackend()
    async with (
        tone_server(voice, AgentModels(ear)) as http,
        example("pipecat_parrot.py", http, *files, python=python) as process,
    ):
        assert await asyncio.wait_for(process.wait(), 200) == 0
    assert sum(map(len, ear.heard)) == pytest.approx(len(caller_speech), abs=16000)
    said = " ".join(job.piece.text.strip() for job in voice.started)
    assert said == "You said: Wait a moment."
    with wave.open(str(answer)) as audio:
        assert audio.getnframes() / 24000 == pytest.approx(len(said) * CHAR_S, abs=0.3)
