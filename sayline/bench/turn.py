"""`sayline bench turn`: talks to the agent through a real call, and times each answer."""

import asyncio
from argparse import Namespace
from itertools import cycle, islice

import aiohttp
import numpy as np

from media_server.call.leg import CALLER_RATE
from sayline.bench.barge_in.material import Clip, load_clips
from sayline.bench.conversation.callers import talk_alone
from sayline.bench.conversation.material import Turn
from sayline.bench.conversation.scores import Outcome
from sayline.bench.conversation.servers import agent_options, sayline_agent
from sayline.bench.figures import Figures, save, show, spread_ms
from sayline.bench.simulators.chat_server import instant_chat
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
STAGES = ("end_of_turn", "transcript", "first_token", "first_audio")


def main(settings: Settings, args: Namespace) -> None:
    clips = load_clips(args.clips) if args.clips else None
    save(asyncio.run(bench_turn(settings, args.turns, clips)), args.json)


async def bench_turn(settings: Settings, turns: int, clips: list[Clip] | None) -> Figures:
    outcomes: list[Outcome] = []
    async with instant_chat() as chat, sayline_agent(agent_options(settings), chat) as server:
        questions = [await _spoken(server.http, text) for text in QUESTIONS[:turns]]
        await talk_alone(server, [_as_turn(questions[0])], lambda _: None)  # to warm up
        played = clips or islice(cycle(questions), turns)
        await talk_alone(server, [_as_turn(clip) for clip in played], outcomes.append)
    return report(outcomes)


async def _spoken(http: aiohttp.ClientSession, text: str) -> Clip:
    order = {"input": text, "voice": "en_US-john-medium", "response_format": "pcm"}
    async with http.post("/v1/audio/speech", json=order, raise_for_status=True) as response:
        pcm = np.frombuffer(await response.read(), np.int16)
        rate = int(response.headers["X-Sample-Rate"])
    return Clip(text, resample(pcm, rate, CALLER_RATE), "speech", 0.0)


def _as_turn(clip: Clip) -> Turn:
    return Turn(clip.name, clip.pcm, clip.onset_s, clip.sound_end_s, clip.kind)


def report(outcomes: list[Outcome]) -> Figures:
    speech = [each for each in outcomes if each.turn.kind != "noise"]
    noises = [each for each in outcomes if each.turn.kind == "noise"]
    # A long pause inside a clip makes two turns of it.
    timed = [each for each in speech if each.stages_s and len(each.heard_turns) == 1]
    total = spread_ms(each.delay_s for each in timed)
    stages = {name: spread_ms(each.stages_s[name] for each in timed) for name in STAGES}
    answered = sum(bool(each.heard_turns) for each in speech)
    false_turns = {each.turn.name: each.heard_turns for each in noises if each.heard_turns}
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
        "transcripts": [[each.turn.name, *each.heard_turns] for each in speech],
    }
