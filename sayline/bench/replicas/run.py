"""Runs a real server and two replicas of a bot, and kills the replicas in turn during calls."""

import asyncio
import json
import os
import secrets
import signal
import sys
import time
from argparse import Namespace
from contextlib import AsyncExitStack
from itertools import cycle

import aiohttp

from sayline.bench.figures import Figures, listing, save, show
from sayline.bench.fleet.tones import tone_server
from sayline.bench.programs import Program, running_sayline, serving, until
from sayline.bench.replicas import bot
from sayline.bench.replicas.conversation import BookingModel, Outcome, hear_nothing, make_call
from sayline.bench.replicas.scores import score, targets
from sayline.settings.options import Settings

# From the moment that both replicas are back until the next fault.
_CALM_S = 0.7
# Longer than the server takes to give up on a frozen member.
_FREEZE_S = 7.0


def main(settings: Settings, args: Namespace) -> int:
    figures = asyncio.run(bench_replicas(args.calls, args.at_once, settings.processes, args.freeze))
    print(listing(figures | {"takeover_ms": f"{show(figures['takeover_ms'])} (p50 / p95 / p99)"}))
    claims = targets(figures)
    for claim, holds in claims.items():
        print(f"{'met   ' if holds else 'MISSED'}  {claim}")
    save(figures | {"targets": claims}, args.json)
    return int(not all(claims.values()))


async def bench_replicas(calls: int, at_once: int, processes: int, freeze: bool) -> Figures:
    model, key = BookingModel(), secrets.token_hex(16)
    async with AsyncExitStack() as stack:
        chat = await stack.enter_async_context(serving("/v1/chat/completions", model.complete))
        ears = await stack.enter_async_context(serving("/v1/audio/transcriptions", hear_nothing))
        tones = await stack.enter_async_context(tone_server())
        options = {
            **{"engine": "openai", "engine_url": tones, "engine_voices": "tones", "vad": "webrtc"},
            **{"llm_url": chat, "llm_model": "any", "stt_url": ears, "stt_model": "any"},
            # A call that has hung up may still count while the next one opens.
            **{"max_calls": str(2 * at_once), "max_streams": str(2 * at_once)},
            **{"api_key": key, "processes": str(processes), "require_group": bot.GROUP},
        }
        server, http = await stack.enter_async_context(running_sayline(options))
        journal = server.log.with_name("journal")
        command = [sys.executable, "-m", bot.__name__, str(journal)]
        environ = {**os.environ, "SAYLINE_URL": f"http://{server.address}", "SAYLINE_API_KEY": key}
        replicas = [Program(command, environ, journal.with_name(f"replica-{n}")) for n in (0, 1)]
        for replica in replicas:
            await replica.start()
            stack.push_async_callback(replica.stop)
        await _until_members(http, 2)

        outcomes: list[Outcome] = []
        faults_at: list[float] = []
        remaining = iter(range(calls))

        async def keep_calling() -> None:
            for _ in remaining:
                outcomes.append(await make_call(http))

        async with asyncio.TaskGroup() as tasks:
            faults = tasks.create_task(_fail_in_turn(replicas, http, freeze, faults_at))
            await asyncio.wait([tasks.create_task(keep_calling()) for _ in range(at_once)])
            faults.cancel()
        notes = [json.loads(line) for line in journal.read_text().splitlines()]
    return score(outcomes, model.results, notes, faults_at)


async def _fail_in_turn(
    replicas: list[Program], http: aiohttp.ClientSession, freeze: bool, faults_at: list[float]
) -> None:
    for replica in cycle(replicas):
        await asyncio.sleep(_CALM_S)
        faults_at.append(time.monotonic())
        if freeze:
            replica.send(signal.SIGSTOP)
            await asyncio.sleep(_FREEZE_S)
            replica.send(signal.SIGCONT)
        else:
            await replica.stop()
            await _until_members(http, 1)
            await replica.start()
        await _until_members(http, 2)


async def _until_members(http: aiohttp.ClientSession, count: int) -> None:
    async def are_there() -> bool:
        async with http.get("/v1/stats", raise_for_status=True) as response:
            return bool((await response.json())["groups"][bot.GROUP] == count)

    await until(are_there, f"the group to have {count} of its replicas")
