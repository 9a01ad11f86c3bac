"""`sayline bench overload`: twice as many callers as a server admits."""

import asyncio
import time
from argparse import Namespace
from collections import Counter
from contextlib import AsyncExitStack, suppress

from sayline.bench.figures import Figures, show, spread_ms
from sayline.bench.simulators.webrtc_caller import Caller, Received
from sayline.bench.stress.target import (
    CALL_FAILURES,
    Target,
    admitted_calls,
    keep_speaking,
    run_against_server,
)
from sayline.settings.options import Settings

SLOWEST_REFUSAL_MS = 50
# The wait that a refusal's Retry-After asks for.
_REDIAL_S = 1.0
_MIN_PACKETS_PER_S = 49
_AUDIBLE = 300


def main(settings: Settings, args: Namespace) -> int:
    return run_against_server(lambda target: overload(target, args.seconds), settings, args)


async def overload(target: Target, seconds: int) -> Figures:
    before = await target.metrics()
    offer = await _an_offer()
    answers: Counter[str] = Counter()
    waits_s: list[float] = []

    async def redial(first_at: float) -> None:
        for attempt in range(seconds):
            await asyncio.sleep(first_at + attempt * _REDIAL_S - time.monotonic())
            asked_at = time.monotonic()
            answers[await _try_call(target, offer)] += 1
            waits_s.append(time.monotonic() - asked_at)

    async with AsyncExitStack() as stack:
        callers = await admitted_calls(stack, target.dial, before["sayline_calls_limit"])
        limit, began = len(callers), time.monotonic()
        # Real callers do not all speak, or ring, in the same millisecond.
        starts = [began + _REDIAL_S * index / limit for index in range(limit)]
        heard, _ = await asyncio.gather(
            asyncio.gather(*(_talk(*each, seconds) for each in zip(callers, starts, strict=True))),
            asyncio.gather(*map(redial, starts)),
        )
        grown = await target.metrics() - before

    packets = sum(map(len, heard))
    audible = [sum(bool(packet.pcm.max() > _AUDIBLE) for packet in each) for each in heard]
    figures: Figures = {
        "seconds": seconds,
        "admitted": limit,
        "dropped_calls": limit - grown["sayline_calls_active"],
        "underruns": grown["sayline_underruns_total"],
        "errors": grown["sayline_call_errors_total"],
        "packets_per_s": round(packets / limit / seconds, 1),
        # Evidence that there was speech, since silence has no underruns.
        "audible_share": round(sum(audible) / max(packets, 1), 2),
        "silent_calls": audible.count(0),
        "answers": answers,
        "refusal_ms": spread_ms(waits_s),
        "slowest_refusal_ms": round(1000 * max(waits_s), 1),
    }
    print(
        f"{limit} calls for {seconds} s: {figures['underruns']} underruns, "
        f"{figures['errors']} errors, {figures['packets_per_s']} packets/s, "
        f"{figures['audible_share']:.0%} of them audible\n"
        f"{limit} more callers, {answers['too_many_calls']} refusals of {len(waits_s)} offers: "
        f"{show(figures['refusal_ms'])} at p50 / p95 / p99, "
        f"and at most {figures['slowest_refusal_ms']} ms"
    )
    return figures | {"targets": _judge(figures)}


def _judge(figures: Figures) -> dict[str, bool]:
    faults = figures["dropped_calls"] + figures["errors"] + figures["silent_calls"]
    is_prompt = figures["slowest_refusal_ms"] <= SLOWEST_REFUSAL_MS
    return {
        "every admitted call was spoken to, without an error": not faults,
        "their packets came at the full rate": figures["packets_per_s"] >= _MIN_PACKETS_PER_S,
        "they had no underrun": not figures["underruns"],
        "the rest were refused": figures["answers"].keys() == {"too_many_calls"},
        f"each within {SLOWEST_REFUSAL_MS} ms": is_prompt,
    }


async def _talk(caller: Caller, start_at: float, seconds: int) -> list[Received]:
    await asyncio.sleep(start_at - time.monotonic())
    caller.received.clear()
    with suppress(*CALL_FAILURES):  # the server's own count shows it
        await keep_speaking(caller, seconds)
    return list(caller.received)


async def _an_offer() -> str:
    caller = Caller()
    try:
        return await caller.offer()
    finally:
        await caller.close()


async def _try_call(target: Target, offer: str) -> str:
    """Tries to open a call over a new connection, as a new caller would."""
    try:
        async with target.http.post("/v1/calls", json={"type": "offer", "sdp": offer}) as reply:
            return "admitted" if reply.ok else str((await reply.json())["error"]["code"])
    except CALL_FAILURES:
        return "unanswered"
