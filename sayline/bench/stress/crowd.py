"""`sayline bench crowd`: calls that all speak at once beside long requests, then many requests."""

import asyncio
import time
from argparse import Namespace
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass

import aiohttp

from sayline.bench.figures import Figures, show, spread_ms
from sayline.bench.simulators.webrtc_caller import Caller, dial
from sayline.bench.stress.target import (
    CALL_FAILURES,
    LONG_TEXT,
    Target,
    admitted_calls,
    run_against_server,
)
from sayline.settings.options import Settings

CALLS, MIN_ADMITTED, STREAMS, REQUESTS = 12, 8, 4, 30
# Each long request is for this many times a call's text.
_REPEATS = 8
_TIMEOUT_S = 180


@dataclass
class _Reply:
    # "completed", or what went wrong.
    outcome: str = "unanswered"
    first_sound_s: float | None = None


def main(settings: Settings, args: Namespace) -> int:
    return run_against_server(crowd, settings, args)


async def crowd(target: Target, text: str = LONG_TEXT) -> Figures:
    before = await target.metrics()
    async with AsyncExitStack() as stack:
        callers = await admitted_calls(stack, lambda: dial(target.http), CALLS)
        long_text, playing = " ".join([text] * _REPEATS), [asyncio.Event() for _ in range(STREAMS)]
        streams = asyncio.gather(*(_request(target, long_text, each) for each in playing))
        await asyncio.gather(*(each.wait() for each in playing))
        heard = await asyncio.gather(*(_listen(caller, text) for caller in callers))
        grown = await target.metrics() - before
    streamed = await streams
    began = time.monotonic()
    burst = await asyncio.gather(
        *(_request(target, text, asyncio.Event()) for _ in range(REQUESTS))
    )

    figures: Figures = {
        "calls": _summary(heard),
        "underruns": grown["sayline_underruns_total"],
        "errors": grown["sayline_call_errors_total"],
        "streams": _summary(streamed),
        "requests": _summary(burst),
        "requests_s": round(time.monotonic() - began, 1),
    }
    print(
        f"{len(callers)} of {CALLS} calls admitted: {figures['underruns']} underruns, "
        f"{figures['errors']} errors"
    )
    for name in ("calls", "streams", "requests"):
        outcomes, first_sound = figures[name]["outcomes"], show(figures[name]["first_sound_ms"])
        print(f"{name:9}{outcomes}, first sound after {first_sound} at p50 / p95 / p99")
    print(f"The {REQUESTS} requests took {figures['requests_s']} s in all")
    targets = {
        f"at least {MIN_ADMITTED} calls were admitted": len(callers) >= MIN_ADMITTED,
        "each heard all its text": _all_completed(heard),
        "they had no underrun": not figures["underruns"],
        f"the {STREAMS} long requests beside them were completed": _all_completed(streamed),
        f"{REQUESTS} requests at once were all completed": _all_completed(burst),
    }
    return figures | {"targets": targets}


def _summary(replies: list[_Reply]) -> Figures:
    return {
        "outcomes": dict(Counter(reply.outcome for reply in replies)),
        "first_sound_ms": spread_ms(reply.first_sound_s for reply in replies),
    }


def _all_completed(replies: list[_Reply]) -> bool:
    return all(reply.outcome == "completed" for reply in replies)


async def _listen(caller: Caller, text: str) -> _Reply:
    caller.send("configure", barge_in=False, agent=False)
    caller.send("say", id="crowd", text=text)
    try:
        ended = await caller.expect("speech.ended", _TIMEOUT_S, id="crowd")
        if ended["reason"] != "completed" or ended["heard_text"] != text:
            return _Reply("cut_short")
        started = await caller.expect("speech.started", id="crowd")
    except CALL_FAILURES:
        return _Reply()
    return _Reply("completed", started["ttfa_ms"] / 1000)


async def _request(target: Target, text: str, answered: asyncio.Event) -> _Reply:
    """Asks as OpenAI's SDK does, but never tries again. The headers come with the first audio."""
    body = {"model": "tts-1", "voice": "alloy", "input": text}
    began, timeout = time.monotonic(), aiohttp.ClientTimeout(_TIMEOUT_S)
    try:
        async with target.http.post("/v1/audio/speech", json=body, timeout=timeout) as response:
            first_sound_s = time.monotonic() - began
            answered.set()
            await response.read()
            return _Reply("completed", first_sound_s) if response.ok else _Reply("refused")
    except CALL_FAILURES:
        return _Reply()
    finally:
        answered.set()
