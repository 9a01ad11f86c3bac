"""How benchmarks sum up, print and save their figures."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sayline.cli.output import writing

Figures = dict[str, Any]
Spread = dict[str, float] | None

# A load is real-time only if its first PCM comes within this, at p95.
FIRST_PCM_LIMIT_MS = 300


def spread_ms(seconds: Iterable[float | None]) -> Spread:
    """The percentiles of the times that were measured, if any was."""
    if not (times := [each for each in seconds if each is not None]):
        return None
    return {f"p{p}": round(float(np.percentile(times, p)) * 1000, 1) for p in (50, 95, 99)}


def show(spread: Spread) -> str:
    return " / ".join(f"{ms:.0f}" for ms in spread.values()) + " ms" if spread else "none"


def listing(figures: Mapping[str, Any]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in figures.items())


def save(figures: Figures, path: Path | None) -> None:
    if path:
        with writing(path):
            path.write_text(json.dumps(figures, indent=2) + "\n")
