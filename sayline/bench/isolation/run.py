"""Holds a call while others send heavy requests, and measures what they cost it."""

import asyncio
import gc
import multiprocessing
import secrets
import time
from argparse import Namespace
from contextlib import AsyncExitStack
from itertools import pairwise
from multiprocessing.connection import Connection

from media_server.call.leg import CALLER_RATE
from sayline.bench.calls.callers import Replay, make_speech
from sayline.bench.figures import Figures, save
from sayline.bench.isolation.requests import send_all
from sayline.bench.programs import peak_mb, reset_peak, running_sayline
from sayline.bench.simulators.chat_server import instant_chat
from sayline.bench.simulators.webrtc_caller import Caller, dial
from sayline.settings.options import Settings

MAX_GAP_MS = 60
# A server goes on reading a body after it has refused it.
_AFTERMATH_S = 0.5
_CLIP_S = 3


def main(_: Settings, args: Namespace) -> int:
    cases = asyncio.run(_bench(args.minutes))
    targets = {
        f"no packet gap reached {MAX_GAP_MS} ms": all(c["gap_ms"] < MAX_GAP_MS for c in cases),
        "every request got its expected answer": all(c["as_expected"] for c in cases),
    }
    for claim, holds in targets.items():
        print(f"{'met   ' if holds else 'MISSED'}  {claim}")
    save({"cases": cases, "targets": targets}, args.json)
    return int(not all(targets.values()))


async def _bench(minutes: int) -> list[Figures]:
    speech, payloads = await asyncio.to_thread(make_speech, CALLER_RATE)
    key = secrets.token_hex(16)
    async with AsyncExitStack() as stack:
        # A Realtime session needs a chat server, though this benchmark asks for no reply.
        chat = await stack.enter_async_context(instant_chat())
        options = {"api_key": key, "llm_url": chat.url, "llm_model": "any"}
        server, http = await stack.enter_async_context(running_sayline(options))
        caller = await stack.enter_async_context(dial(http, track=Replay(payloads)))
        caller.send("configure", barge_in=False, agent=False)

        context = multiprocessing.get_context("spawn")
        sender, theirs = context.Pipe()
        given = f"http://{server.address}", key, speech[: _CLIP_S * CALLER_RATE], minutes, theirs
        process = context.Process(target=send_all, args=given)
        with theirs:
            process.start()
        stack.callback(process.join)
        stack.callback(process.kill)
        gc.freeze()  # a pause to collect would count against the server

        print(f"{'':46} Longest gap   Memory     Time  Answers")
        cases = []
        while case := await asyncio.to_thread(sender.recv):
            name, expected = case
            cases.append(await _measure(name, expected, sender, caller, server.process.pid))
        return cases


async def _measure(
    name: str, expected: str, sender: Connection, caller: Caller, pid: int
) -> Figures:
    before_mb = await asyncio.to_thread(reset_peak, pid)
    caller.received.clear()
    began = time.monotonic()
    sender.send("go")
    answers = await asyncio.to_thread(sender.recv)
    seconds = time.monotonic() - began
    await asyncio.sleep(_AFTERMATH_S)
    times = [began, *(packet.at for packet in caller.received), time.monotonic()]
    gap_ms = 1000 * max(later - earlier for earlier, later in pairwise(times))
    growth_mb = peak_mb(pid) - before_mb
    shown = ", ".join(f"{count} x {answer}" for answer, count in answers.items())
    print(f"{name:46} {gap_ms:8.0f} ms {growth_mb:5.0f} MB {seconds:6.2f} s  {shown}", flush=True)
    return {
        "name": name,
        "gap_ms": round(gap_ms, 1),
        "memory_growth_mb": round(growth_mb, 1),
        "seconds": round(seconds, 2),
        "answers": answers,
        "as_expected": answers.keys() == {expected},
    }
