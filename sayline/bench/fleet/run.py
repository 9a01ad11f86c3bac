"""`sayline bench fleet`: what callers hear while workers are full, die, hang or are replaced."""

import asyncio
import shutil
import signal
from argparse import Namespace
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from sayline.bench.figures import Figures, listing, save
from sayline.bench.fleet.caller import Caller, Hearing, calling
from sayline.bench.fleet.cluster import SLOTS, WORKERS, Cluster, running_cluster
from sayline.bench.fleet.tones import WINDOW_S, WORDS
from sayline.bench.programs import until
from sayline.settings.options import Settings, UsageError

# This many calls still fit when a worker is gone.
_CALLS = (WORKERS - 1) * SLOTS
# A worker is a second ahead, and so by now is in the middle of the second sentence.
_FAULT_AFTER_S = 0.8


def main(settings: Settings, args: Namespace) -> int:
    if not shutil.which("haproxy"):
        raise UsageError("This benchmark needs haproxy on the PATH.")
    if not args.haproxy_config.is_file():
        raise UsageError("--haproxy-config must name a file, such as docker/haproxy.cfg.")
    save(figures := asyncio.run(bench_fleet(args.haproxy_config)), args.json)
    return int(not figures["passed"])


async def bench_fleet(config: Path) -> Figures:
    print(f"{WORKERS} workers of {SLOTS} slots behind HAProxy")
    figures: Figures = {}
    passed = True
    async with running_cluster(config) as cluster:
        for name, (trial, gap_limit_ms, repeats) in _TRIALS.items():
            await cluster.settle()
            found = figures[name] = await trial(cluster, WORDS)
            is_sound = not (found["failed"] or found["skipped_words"]) and found["as_planned"]
            in_time = found["longest_gap_ms"] < gap_limit_ms
            found["passed"] = is_sound and in_time and (repeats or not found["repeated_words"])
            passed &= found["passed"]
            print(f"{name:8} {listing(found)}")
    return figures | {"passed": passed}


async def fill(cluster: Cluster, words: list[str]) -> Figures:
    """As many calls as there are slots, and then one request more, which has to wait."""
    async with _speaking(cluster, WORKERS * SLOTS, words) as hearings:
        used = await cluster.slots_used()
        counted = (await cluster.stats())["active_requests"]
        one_more = {"input": "One more.", "timeout_sec": 0.5}
        async with cluster.http.post("/v1/audio/speech", json=one_more) as response:
            refusal = response.status == 504 and (await response.json())["error"]["code"]
    slots = {"seats_used": used, "seats_counted": counted, "one_more": refusal}
    # Each node may also be waiting to make one of its fixed phrases.
    is_counted = 0 <= counted - WORKERS * SLOTS <= len(cluster.nodes)
    is_full = is_counted and (used, refusal) == ([SLOTS] * WORKERS, "deadline_exceeded")
    return _summary(hearings) | slots | {"as_planned": is_full}


async def kill(cluster: Cluster, words: list[str]) -> Figures:
    async with _speaking(cluster, _CALLS, words) as hearings:
        victim, hit = await cluster.busiest()
        await victim.stop()
    await victim.start()
    return _summary(hearings) | {"hit": hit, "as_planned": hit > 0}


async def freeze(cluster: Cluster, words: list[str]) -> Figures:
    async with _speaking(cluster, _CALLS, words) as hearings:
        victim, hit = await cluster.busiest()
        victim.send(signal.SIGSTOP)
    victim.send(signal.SIGCONT)
    return _summary(hearings) | {"hit": hit, "as_planned": hit > 0}


async def roll(cluster: Cluster, words: list[str]) -> Figures:
    """Each worker in turn gets SIGTERM and is started again, while the calls go on speaking."""
    hearings: list[Hearing] = []
    rolled = False

    async def keep_listening(caller: Caller) -> None:
        while not rolled:
            hearings.append(await caller.listen_to(words))
            if not hearings[-1].ended:
                return

    async with _calls(cluster, _CALLS) as callers, asyncio.TaskGroup() as tasks:
        for caller in callers:
            tasks.create_task(keep_listening(caller))
        await _all_under_way(callers)
        statuses = []
        for worker in cluster.workers:
            statuses.append(await worker.stop(signal.SIGTERM))
            await worker.start()
            await cluster.settle(idle=False)
        rolled = True
    return _summary(hearings) | {"exit_statuses": statuses, "as_planned": not any(statuses)}


# Each scenario has the gap that it must stay under, and whether words may be said twice.
_TRIALS: dict[str, tuple[Callable[[Cluster, list[str]], Awaitable[Figures]], int, bool]] = {
    "fill": (fill, 100, False),
    "kill": (kill, 1000, True),
    "freeze": (freeze, 3000, True),
    "roll": (roll, 100, False),
}


@asynccontextmanager
async def _calls(cluster: Cluster, count: int) -> AsyncIterator[list[Caller]]:
    async with AsyncExitStack() as stack:
        yield [await stack.enter_async_context(calling(cluster.http)) for _ in range(count)]


@asynccontextmanager
async def _speaking(cluster: Cluster, count: int, words: list[str]) -> AsyncIterator[list[Hearing]]:
    """The block starts while the calls are in mid-speech, and leaving it waits for their end."""
    async with _calls(cluster, count) as callers, asyncio.TaskGroup() as tasks:
        for caller in callers:
            tasks.create_task(caller.listen_to(words, more=True))
        await _all_under_way(callers)
        yield [caller.hearing for caller in callers]
        for caller in callers:
            await caller.end_text()


async def _all_under_way(callers: list[Caller]) -> None:
    async def are() -> bool:
        hearings = (caller.hearing for caller in callers)
        return all(
            len(each.windows) * WINDOW_S >= _FAULT_AFTER_S or each.ended for each in hearings
        )

    await until(are, "the calls to be spoken to")


def _summary(hearings: list[Hearing]) -> Figures:
    return {
        "utterances": len(hearings),
        "failed": sum(not hearing.completed for hearing in hearings),
        "skipped_words": sum(hearing.skipped for hearing in hearings),
        "repeated_words": sum(hearing.repeated for hearing in hearings),
        "longest_gap_ms": round(1000 * max(hearing.longest_gap_s for hearing in hearings)),
    }
