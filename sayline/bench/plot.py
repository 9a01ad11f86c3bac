"""Draws first sound against load, from `sayline bench engine`'s figures."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sayline.bench.figures import FIRST_PCM_LIMIT_MS

_LINES = {"p50": "#1f5fbf", "p95": "#d97706", "p99": "#9ca3af"}
_FAILED = "#dc2626"


def plot_first_sound(figures: dict[str, Any], path: Path) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    rows = [row for row in figures["loads"] if row["first_sound_ms"]]
    for name, colour in _LINES.items():
        times = [row["first_sound_ms"][name] for row in rows]
        axes.plot([row["streams"] for row in rows], times, "o-", color=colour, label=name)
    pcm_times = [row["first_pcm_ms"]["p95"] for row in rows]
    streams = [row["streams"] for row in rows]
    axes.plot(streams, pcm_times, "o--", color=_LINES["p95"], label="first PCM, p95")
    axes.axhline(FIRST_PCM_LIMIT_MS, color=_LINES["p95"], linestyle=":", label="its limit")
    failed = [row["streams"] for row in figures["loads"] if not row["real_time"]]
    for index, load in enumerate(failed):
        axes.axvline(load, color=_FAILED, linestyle=":", label="" if index else "not real-time")

    weights = " with random weights" * figures["random_weights"]
    figure.suptitle(f"{figures['engine']}{weights}: {figures['real_time_streams']} in real time")
    axes.set_title(figures["setup"], fontsize="small")
    axes.set(xlabel="Streams", ylabel="First sound (ms)", xlim=(0, None))
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(path, dpi=150)
