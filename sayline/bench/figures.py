"""How benchmarks sum up and print their times."""

from collections.abc import Sequence

import numpy as np

Spread = dict[str, float] | None

# A load is real-time only if its first PCM comes within this, at p95.
FIRST_PCM_LIMIT_MS = 300


def spread_ms(seconds: Sequence[float]) -> Spread:
    if not seconds:
        return None
    return {f"p{p}": round(float(np.percentile(seconds, p)) * 1000, 1) for p in (50, 95, 99)}


def show(spread: Spread) -> str:
    return " / ".join(f"{ms:.0f}" for ms in spread.values()) + " ms" if spread else "none"
