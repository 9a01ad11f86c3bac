"""Prints each turn as it ends, and at last each server's figures beside the targets."""

from collections.abc import Callable
from dataclasses import dataclass

from sayline.bench.conversation.material import BACKGROUND_DB
from sayline.bench.conversation.scores import PROMPT_S, Outcome
from sayline.bench.figures import Figures, show

_TITLES = {
    "alone": "One caller, instant chat model",
    "numbers": "Phone numbers at 8 kHz",
    "background": f"Over talk {-BACKGROUND_DB} dB down",
    "crowd": "{callers} callers at once",
    "demo": "One caller, demonstration model",
}


@dataclass(frozen=True)
class _Row:
    label: str
    key: str
    # A figure has either a unit, or the key of the count that it is a share of.
    unit: str = ""
    out_of: str = ""

    def value(self, figures: Figures) -> float | None:
        value: float | None = figures.get(self.key)
        if value is None or not self.out_of:
            return value
        return value / figures[self.out_of] if figures[self.out_of] else None

    def cell(self, figures: Figures) -> str:
        if (value := self.value(figures)) is None:
            return "no answer" if self.unit == "ms" and figures else ""
        if self.out_of:
            return f"{figures[self.key]} of {figures[self.out_of]} ({value:.0%})"
        return f"{value:g} {self.unit}"


_ROWS = (
    _Row("wait, p50", "p50_ms", "ms"),
    _Row("wait, p95", "p95_ms", "ms"),
    _Row("answered", "answered", out_of="turns"),
    _Row(f"answered within {PROMPT_S} s", "prompt", out_of="turns"),
    _Row("cut in on", "cut_in", out_of="turns"),
    _Row("phrases understood", "phrases_understood", out_of="phrases"),
    _Row("all digits right", "numbers_right", out_of="numbers"),
    _Row("transcriber's peak memory", "transcriber_mb", "MB"),
    _Row("memory per call", "call_mb", "MB"),
)

_Target = tuple[str, Callable[[float], bool]]

_TARGETS: dict[tuple[str, str], _Target] = {
    ("alone", "p50_ms"): ("500 ms", lambda ms: ms <= 500),
    ("alone", "p95_ms"): ("900 ms", lambda ms: ms <= 900),
    ("alone", "cut_in"): ("at most 5%", lambda share: share <= 0.05),
    ("alone", "phrases_understood"): ("91%", lambda share: round(share, 2) >= 0.91),
    ("numbers", "cut_in"): ("at most 1 of 12", lambda share: share <= 1 / 12),
    ("numbers", "numbers_right"): ("9 of 12", lambda share: share >= 9 / 12),
    ("background", "prompt"): ("85%", lambda share: share >= 0.85),
    ("crowd", "p50_ms"): ("1200 ms", lambda ms: ms <= 1200),
    ("crowd", "answered"): ("all", lambda share: share == 1),
    ("crowd", "call_mb"): ("under 2 MB", lambda mb: mb < 2),
    ("demo", "p50_ms"): ("1000 ms", lambda ms: ms <= 1000),
    **{(part, "transcriber_mb"): ("under 500 MB", lambda mb: mb < 500) for part in _TITLES},
}


def describe(outcome: Outcome) -> str:
    notes = ["no answer" if outcome.delay_s is None else f"{1000 * outcome.delay_s:.0f} ms"]
    notes += ["cut in"] * outcome.cut_in
    notes += ["wrong digits"] * bool(outcome.turn.digits and not outcome.has_digits)
    notes += [f"missed {phrase!r}" for phrase in outcome.missed_phrases if outcome.transcript]
    return f"{outcome.turn.name}: {', '.join([*notes, *outcome.errors])}  {outcome.transcript!r}"


def table(results: Figures) -> list[str]:
    lines = []
    for part, title in _TITLES.items():
        ours, theirs = (results.get(name, {}).get(part, {}) for name in ("sayline", "pipecat"))
        if ours or theirs:
            lines += ["", _line(title.format_map(results), "Sayline", "Pipecat", "Target")]
            lines += _part_lines(part, ours, theirs)
    return lines


def _part_lines(part: str, ours: Figures, theirs: Figures) -> list[str]:
    lines = [
        _line(f"  {row.label}", row.cell(ours), row.cell(theirs), _verdict(part, row, ours))
        for row in _ROWS
        if row.cell(ours) or row.cell(theirs)
    ]
    if part == "alone" and ours.get("p50_ms") and theirs.get("p50_ms"):
        ratio = ours["p50_ms"] / theirs["p50_ms"]
        verdict = f"a third, on a slow host: {_met(ratio <= 1 / 3)}"
        lines.insert(1, _line("  as a share of Pipecat's", f"{ratio:.2f}", "", verdict))
    for stage, spread in ours.get("stages_ms", {}).items():
        lines.append(_line(f"  {stage.replace('_', ' ')}, p50 / p95 / p99", show(spread), "", ""))
    return lines


def _verdict(part: str, row: _Row, ours: Figures) -> str:
    if (part, row.key) not in _TARGETS:
        return ""
    target, is_met = _TARGETS[part, row.key]
    value = row.value(ours)
    return f"{target}: {_met(value is not None and is_met(value))}" if row.cell(ours) else target


def _met(holds: bool) -> str:
    return "met" if holds else "MISSED"


def _line(label: str, ours: str, theirs: str, target: str) -> str:
    return f"{label:34}{ours:24}{theirs:20}{target}".rstrip()
