"""The summary of a run, from whatever its stages have recorded so far."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import mean, median

from sayline.bench.figures import Figures

# The targets are for one H100, in FP8 unless they say otherwise, with a lead-in of six frames.
STREAM_TARGETS = {"fp8": 500, "bf16": 250}
_MISSING = "not measured"

Results = Mapping[str, Figures]
Row = Sequence[str]


def render(results: Results) -> str:
    machine = results.get("machine", {})
    tables = [_targets(results), _samples(results), _steps(results), _tuning(results)]
    parts = [f"{machine.get('device', 'No device')}, with {machine.get('weights', 'no weights')}"]
    parts += [_align(rows) for rows in map(list, tables) if len(rows) > 1]
    return "\n\n".join([*parts, _align(list(_stages(results)))]) + "\n"


def _targets(results: Results) -> Iterator[Row]:
    columns = _of_kind(results, "loads") | {"transformers": results.get("baseline", {})}

    def row(title: str, cells: Iterator[float | str | None], target: str) -> Row:
        shown = (f"{each:.0f}" if isinstance(each, float) else each for each in cells)
        return [title, *(_MISSING if each is None else str(each) for each in shown), target]

    def medians(key: str) -> Iterator[float | None]:
        return ((each.get(key) or {}).get("p50") for each in columns.values())

    streams = ", ".join(f"{count} in {name}" for name, count in STREAM_TARGETS.items())
    yield ["", *columns, "Target on an H100"]
    yield row("First PCM, one stream (ms)", medians("first_pcm_ms"), "45")
    yield row("First sound, one stream (ms)", medians("first_sound_ms"), "130")
    yield row("Real-time streams", map(_streams, columns.values()), streams)
    yield row("Cancel p95 at that load (ms)", map(_cancel_ms, columns.values()), "100")


def _streams(figures: Figures) -> str | None:
    """Only a few loads are tried, so the limit may be known from one side alone."""
    if "loads" not in figures:
        return None if "real_time_streams" not in figures else str(figures["real_time_streams"])
    held = figures["real_time_streams"]
    failed = [row["streams"] for row in figures["loads"] if not row["real_time"]]
    if not failed:
        return f"{held} or more" if held else None
    return f"{held}, not {min(failed)}" if held else f"under {min(failed)}"


def _cancel_ms(figures: Figures) -> float | None:
    held = [row for row in figures.get("loads", ()) if row["real_time"]]
    return (held[-1]["cancel_ms"] or {}).get("p95") if held else None


def _samples(results: Results) -> Iterator[Row]:
    heard = results.get("transcripts", {}).get("heard", {})
    yield ["Samples", "Word errors", "Lead-in (ms)", "Ran on or silent", "SNAC's fp16 error"]
    for precision, figures in _of_kind(results, "samples").items():
        for silence in sorted({each["prompt_silence"] for each in figures.get("samples", ())}):
            samples = [each for each in figures["samples"] if each["prompt_silence"] == silence]
            rates = [heard[s["file"]]["word_error_rate"] for s in samples if s["file"] in heard]
            lead_ins = [each["lead_in_ms"] for each in samples if each["lead_in_ms"] is not None]
            bad = sum(bool(each["notice"]) or each["lead_in_ms"] is None for each in samples)
            error = figures["snac_fp16_error"]
            yield [
                f"{precision} --prompt-silence {silence}" if silence else precision,
                f"{mean(rates):.1%}" if rates else _MISSING,
                f"{median(lead_ins):.0f}" if lead_ins else _MISSING,
                f"{bad} of {len(samples)}",
                _MISSING if error is None else f"{error:.2%}",
            ]


def _steps(results: Results) -> Iterator[Row]:
    yield ["Times (ms)", "In all", "In kernels", "SNAC alone"]
    for precision, figures in _of_kind(results, "steps").items():
        for step in figures.get("steps", ()):
            times = (f"{step[key]:.1f}" for key in ("step_ms", "busy_ms", "snac_ms"))
            yield [f"A step of {step['streams']} in {precision}", *times]
        for voice, taken_ms in figures.get("three_frames_ms", {}).items():
            yield [f"Three frames: {voice}", f"{taken_ms:.1f}"]


def _tuning(results: Results) -> Iterator[Row]:
    trials = sorted(results.get("tuning", {}).get("trials", ()), key=lambda each: each["part"])
    sizes = next((each["ms"] for each in trials if "ms" in each), ())
    yield ["Tuning (ms)", "", *(f"Batch of {size}" for size in sizes)]
    for trial in trials:
        times = [f"{ms:.3f}" for ms in trial["ms"].values()] if "ms" in trial else ["failed"]
        yield [trial["part"], trial["setting"], *times]


def _stages(results: Results) -> Iterator[Row]:
    for name, result in results.items():
        remark = result.get("problem") or result.get("note") or ""
        if untried := result.get("untried_loads"):
            remark = f"there was no time for {untried[0]} streams or more"
        yield [name, result["status"], remark or "; ".join(result.get("fallbacks", ()))]


def _of_kind(results: Results, kind: str) -> dict[str, Figures]:
    """The results of the stages of one kind, by precision."""
    prefix = f"{kind}-"
    return {
        name.removeprefix(prefix): each for name, each in results.items() if name.startswith(prefix)
    }


def _align(rows: list[Row]) -> str:
    widths = [
        max(len(row[column]) for row in rows if column < len(row))
        for column in range(max(map(len, rows)))
    ]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
