"""Compares what the replicas were given with what the callers and the chat model got."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from sayline.bench.figures import Figures, spread_ms
from sayline.bench.replicas.conversation import Outcome


def score(
    outcomes: Sequence[Outcome],
    results: Mapping[str, str | None],
    journal: Sequence[Mapping[str, Any]],
    faults_at: Sequence[float],
) -> Figures:
    receipts = defaultdict(list)
    for note in journal:
        if note["kind"] == "delivered":
            receipts[note["id"]].append(note["receipt"])
    # For each tool call that a replica answered, the deliveries that came before that one.
    before = {id: receipts[id].index(r) for id, r in results.items() if r in receipts[id]}
    resumed_at = [note["at"] for note in journal if note["kind"] == "resumed"]
    waits = [min((at - f for f in faults_at if f <= at), default=None) for at in resumed_at]
    return {
        "calls": len(outcomes),
        "faults": len(faults_at),
        "takeovers": len(resumed_at),
        "takeover_ms": spread_ms(waits),
        "tool_calls": len(results),
        "handed_on_while_waiting": sum(before.values()),
        "calls_not_served": sum(not outcome.is_served for outcome in outcomes),
        "calls_not_greeted_once": sum(outcome.greetings != 1 for outcome in outcomes),
        "tool_calls_lost": len(results) - len(before),
        "delivered_after_answer": sum(len(receipts[id]) - n - 1 for id, n in before.items()),
    }


def targets(figures: Figures) -> dict[str, bool]:
    return {
        "calls were taken over": figures["takeovers"] > 0,
        "no call was left without an owner": not figures["calls_not_served"],
        "each caller was greeted once": not figures["calls_not_greeted_once"],
        "no tool call was lost": not figures["tool_calls_lost"],
        "no answered tool call was delivered again": not figures["delivered_after_answer"],
    }
