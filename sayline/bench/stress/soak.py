"""`sayline bench soak`: many short calls beside a long one, and what the server is left with."""

import asyncio
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator

from sayline.bench.figures import Figures, listing
from sayline.bench.simulators.webrtc_caller import Caller, Loss
from sayline.bench.stress.drift import Drift
from sayline.bench.stress.target import (
    CALL_FAILURES,
    LONG_TEXT,
    Target,
    keep_speaking,
    run_against_server,
)
from sayline.settings.options import Settings, UsageError

MAX_GROWTH_MB = 20
# A quarter of a packet.
MAX_DRIFT_MS = 5
# How calls end, in turn. Half are dropped in mid-speech: the caller closes the connection, a back
# end deletes the call, or the network goes.
ENDINGS = ("hangup", "close", "hangup", "delete") * 4 + ("hangup", "close", "hangup", "vanish")
# These extra calls come first, so that pools and caches are full before anything is measured.
_WARM_UP_SHARE = 0.1
# Longer than the server waits for a caller who has vanished, and keeps an idle connection.
_SETTLE_TIMEOUT_S = 60
_POLL_S = 0.25
_HELD = {
    "calls": "sayline_calls_active",
    "seats": "sayline_engine_seats_used",
    "tasks": "sayline_tasks",
    "threads": "sayline_threads",
    "descriptors": "process_open_fds",
}
_MEMORY = {"server": "process_resident_memory_bytes", "engine": "sayline_engine_memory_bytes"}


class _Cable(Loss):
    """A network link that loses no packet until it is cut, and then loses all of them."""

    is_cut = False

    def __init__(self) -> None:
        super().__init__(0, 0)

    def drops(self, datagram: bytes) -> bool:
        return self.is_cut


def main(settings: Settings, args: Namespace) -> int:
    return run_against_server(
        lambda target: soak(target, args.calls, args.at_once, args.long_seconds), settings, args
    )


async def soak(target: Target, calls: int, at_once: int, long_s: int) -> Figures:
    _check_server(await target.metrics(), at_once)
    await _short_calls(target, max(at_once, round(calls * _WARM_UP_SHARE)), at_once)
    before = await _at_rest(target)
    print(f"After warm-up: {_describe(before)}", flush=True)
    began = time.monotonic()
    outcomes, long_call = await asyncio.gather(
        _short_calls(target, calls, at_once), _long_call(target, long_s)
    )
    seconds = round(time.monotonic() - began)
    after = await _at_rest(target, before)
    print(f"After {seconds} s: {_describe(after)}")
    print(f"Short calls: {listing(outcomes) or 'none'}")
    growth_mb = {who: round((after[name] - before[name]) / 1e6, 1) for who, name in _MEMORY.items()}
    targets = {
        "every short call went as planned": outcomes.keys() <= set(ENDINGS),
        "tasks, threads and sockets are back where they began": _is_back(after, before),
        f"memory grew under {MAX_GROWTH_MB} MB": max(growth_mb.values()) < MAX_GROWTH_MB,
    }
    if long_call:
        print(f"Long call: {listing(long_call)}")
        drift_ms = long_call["drift_ms"]
        targets["the long call spoke to its end"] = not long_call["failures"]
        is_true = drift_ms is not None and abs(drift_ms) < MAX_DRIFT_MS
        targets[f"its clock drifted under {MAX_DRIFT_MS} ms"] = is_true
    return {
        "seconds": seconds,
        "short_calls": outcomes,
        "long_call": long_call,
        "before": _held(before),
        "after": _held(after),
        "growth_mb": growth_mb,
        "targets": targets,
    }


def _check_server(metrics: Counter[str], at_once: int) -> None:
    if not metrics[_MEMORY["server"]]:
        raise UsageError("This benchmark needs Linux, where the server can tell what it holds.")
    room = 2 * at_once + 1  # a caller who has vanished is still spoken to for a while
    if min(metrics["sayline_engine_seats"], metrics["sayline_calls_limit"]) < room:
        raise UsageError(
            f"--at-once {at_once} needs a server whose --max-calls and --max-streams "
            f"are at least {room}."
        )


async def _short_calls(target: Target, count: int, at_once: int) -> Counter[str]:
    outcomes: Counter[str] = Counter()

    async def work_through(numbers: Iterator[int]) -> None:
        for number in numbers:
            try:
                outcomes[await _short_call(target, ENDINGS[number % len(ENDINGS)])] += 1
            except CALL_FAILURES as error:
                outcomes[f"failed ({getattr(error, 'status', type(error).__name__)})"] += 1

    numbers = iter(range(count))
    await asyncio.gather(*(work_through(numbers) for _ in range(at_once)))
    return outcomes


async def _short_call(target: Target, ending: str) -> str:
    cable = _Cable()
    async with target.dial(cable) as caller:
        caller.send("configure", barge_in=False, agent=False)
        caller.send("say", id="line", text="Thank you." if ending == "hangup" else LONG_TEXT)
        await caller.expect("speech.started", id="line")
        if ending == "hangup":
            caller.send("hangup")
            await caller.expect("speech.ended", id="line", reason="completed")
            await caller.expect("call.ended")
        elif ending == "delete":
            (await target.http.delete(f"/v1/calls/{caller.id}", raise_for_status=True)).release()
            await caller.expect("speech.ended", id="line", reason="cancelled")
        cable.is_cut = ending == "vanish"
    return ending


async def _long_call(target: Target, seconds: int) -> Figures | None:
    if not seconds:
        return None
    drift = Drift(seconds)
    endings: Counter[str] = Counter()
    underruns = None
    try:
        async with target.dial() as caller:
            timing = asyncio.create_task(_keep_time(caller, drift))
            try:
                endings = await keep_speaking(caller, seconds)
            finally:
                timing.cancel()
                await asyncio.wait([timing])
            async with target.http.get(f"/v1/calls/{caller.id}", raise_for_status=True) as reply:
                underruns = (await reply.json())["underruns"]
    except CALL_FAILURES:
        endings["dropped"] += 1
    spoken = endings.pop("completed", 0)
    counts = {"utterances": spoken, "failures": endings.total(), "underruns": underruns}
    return {"seconds": seconds, **counts, **drift.figures()}


async def _keep_time(caller: Caller, drift: Drift) -> None:
    caller.received.clear()
    while True:
        await asyncio.sleep(_POLL_S)
        while caller.received:
            packet = caller.received.popleft()
            drift.add(packet.at, packet.rtp_time)


async def _at_rest(target: Target, goal: Counter[str] | None = None) -> Counter[str]:
    """The metrics once they are back at `goal`, or without one, once they have stopped falling."""
    deadline = time.monotonic() + _SETTLE_TIMEOUT_S
    readings = [await target.metrics()]
    while time.monotonic() < deadline:
        last = readings[-1]
        is_idle = not (last[_HELD["calls"]] or last[_HELD["seats"]])
        is_steady = [_held(each) for each in readings[-4:]] == [_held(last)] * 4
        if is_idle and (_is_back(last, goal) if goal else is_steady):
            break
        await asyncio.sleep(_POLL_S)
        readings.append(await target.metrics())
    return readings[-1]


def _is_back(after: Counter[str], before: Counter[str]) -> bool:
    return all(after[name] <= before[name] for name in _HELD.values())


def _held(metrics: Counter[str]) -> dict[str, int]:
    return {what: metrics[name] for what, name in _HELD.items()}


def _describe(metrics: Counter[str]) -> str:
    memory = {f"{who}_mb": round(metrics[name] / 1e6, 1) for who, name in _MEMORY.items()}
    return listing(_held(metrics) | memory)
