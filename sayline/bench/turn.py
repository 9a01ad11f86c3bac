"""`sayline bench turn`: talks to the agent through a real call, and times each answer."""

import asyncio
import json
import os
import re
import signal
import time
from argparse import Namespace
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp
import numpy as np
from aiohttp import web

from media_server.call.leg import CALLER_RATE
from sayline.bench.barge_in.material import Clip, audible, load_clips
from sayline.bench.figures import Figures, save, show, spread_ms
from sayline.bench.programs import SAYLINE, Program, serving, until
from sayline.bench.simulators.webrtc_caller import Caller, dial
from sayline.settings.options import Settings
from sayline_core.audio.resampling import resample

QUESTIONS = (
    "What time do you open tomorrow?",
    "Yes.",
    "I would like to book a table for four people.",
    "Can you tell me where my parcel is?",
    "No, that is the wrong address.",
    "My internet has been down since this morning and I have already restarted the router twice.",
    "How much does it cost?",
    "Could I move my appointment to some time next week?",
)
REPLY = "Certainly, I can help with that."
STAGES = ("end_of_turn", "transcript", "first_token", "first_audio")
# If nothing has come this long after a sound, it was not taken for a turn.
_TIMEOUT_S = 2.0


@dataclass(frozen=True)
class Outcome:
    clip: Clip
    transcripts: list[str]
    # Only for a clip that made one turn: a long pause inside it makes two.
    delay_s: float | None = None
    stages_s: Sequence[float] = ()


def main(settings: Settings, args: Namespace) -> None:
    clips = load_clips(args.clips) if args.clips else None
    save(asyncio.run(bench_turn(settings, args.turns, clips)), args.json)


async def bench_turn(settings: Settings, turns: int, clips: list[Clip] | None) -> Figures:
    async with _running_agent(settings) as http:
        questions = [await _spoken(http, text) for text in QUESTIONS[:turns]]
        async with dial(http) as caller:
            await _play(caller, questions[0])  # to warm up
            outcomes = [await _play(caller, c) for c in clips or islice(cycle(questions), turns)]
    return _report(outcomes)


@asynccontextmanager
async def _running_agent(settings: Settings) -> AsyncIterator[aiohttp.ClientSession]:
    """A real server with Piper and Whisper, beside a chat server that answers at once."""
    async with AsyncExitStack() as stack:
        chat_url = await stack.enter_async_context(serving("/v1/chat/completions", _complete))
        folder = Path(stack.enter_context(TemporaryDirectory()))
        flags = ["--engine", "piper", "--agent", "--data-dir", str(folder)]
        flags += ["--llm-url", f"{chat_url}/v1", "--llm-model", "any"]
        flags += ["--stt-model", settings.stt_model] if settings.stt_model else []
        flags += ["--stt-language", settings.stt_language] if settings.stt_language else []
        environ = {name: value for name, value in os.environ.items() if "SAYLINE_" not in name}
        server = Program([*SAYLINE, "serve", *flags], environ, folder / "server")
        await server.start()
        stack.push_async_callback(server.stop, signal.SIGINT)
        await until(server.learn_address, "the server")
        http = await stack.enter_async_context(aiohttp.ClientSession(f"http://{server.address}"))

        async def is_ready() -> bool:
            server.check()
            async with http.get("/health") as response:
                return response.ok

        await until(is_ready, "the models", timeout_s=1800)  # they may have to be downloaded
        yield http


async def _complete(_: web.Request) -> web.Response:
    choices = [{"delta": {"content": word}} for word in re.findall(r"\s*\S+", REPLY)]
    ending = {"delta": {}, "finish_reason": "stop"}
    events = [json.dumps({"choices": [choice]}) for choice in (*choices, ending)]
    text = "".join(f"data: {event}\n\n" for event in (*events, "[DONE]"))
    return web.Response(text=text, content_type="text/event-stream")


async def _spoken(http: aiohttp.ClientSession, text: str) -> Clip:
    order = {"input": text, "voice": "en_US-john-medium", "response_format": "pcm"}
    async with http.post("/v1/audio/speech", json=order, raise_for_status=True) as response:
        pcm = np.frombuffer(await response.read(), np.int16)
        rate = int(response.headers["X-Sample-Rate"])
    return Clip(text, resample(pcm, rate, CALLER_RATE), "speech", 0.0)


async def _play(caller: Caller, clip: Clip) -> Outcome:
    caller.events.clear()
    began = await caller.talk(clip.pcm)
    await asyncio.sleep(clip.length_s)

    def all_of(kind: str) -> list[dict[str, Any]]:
        return [event for event in caller.events if event["type"] == kind]

    async def has_settled() -> bool:
        ends = all_of("speech.ended")
        if all_of("caller.transcript"):
            return bool(ends) and ends[-1]["reason"] != "barge_in"
        return time.monotonic() > began + clip.length_s + _TIMEOUT_S

    await until(has_settled, "the agent's answer")
    await asyncio.sleep(0.3)
    transcripts = [event["text"] for event in all_of("caller.transcript")]
    heard = [each.at for each in caller.received if each.at > began and audible(each.pcm).any()]
    if len(transcripts) != 1 or not (heard and (timings := all_of("agent.timing"))):
        return Outcome(clip, transcripts)
    stages = [timings[0][f"{stage}_ms"] / 1000 for stage in STAGES]
    return Outcome(clip, transcripts, heard[0] - began - clip.sound_end_s, stages)


def _report(outcomes: list[Outcome]) -> Figures:
    speech = [each for each in outcomes if each.clip.kind != "noise"]
    noises = [each for each in outcomes if each.clip.kind == "noise"]
    timed = [each for each in speech if each.stages_s]
    total = spread_ms(each.delay_s for each in timed)
    stages = {name: spread_ms([o.stages_s[n] for o in timed]) for n, name in enumerate(STAGES)}
    answered = sum(bool(each.transcripts) for each in speech)
    false_turns = {each.clip.name: each.transcripts for each in noises if each.transcripts}
    print(f"Answered {answered} of {len(speech)}, and {len(timed)} as one turn. p50 / p95 / p99:")
    print(f"  {'last sound to first audible reply':36}{show(total)}")
    for name, spread in stages.items():
        print(f"    {name.replace('_', ' '):34}{show(spread)}")
    if noises:
        print(f"Noises that became a turn: {len(false_turns)} of {len(noises)}")
        for name, transcripts in false_turns.items():
            print(f"  {name}: {' '.join(transcripts)!r}")
    return {
        "speech": len(speech),
        "answered": answered,
        "delay_ms": total,
        "stages_ms": stages,
        "noises": len(noises),
        "false_turns": false_turns,
        "transcripts": [[each.clip.name, *each.transcripts] for each in speech],
    }
