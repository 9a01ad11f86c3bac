"""Each part's figures from its trials, and the lines that tell them."""

from collections.abc import Sequence

from sayline.bench.barge_in.timeline import Timeline
from sayline.bench.barge_in.trials import Trial
from sayline.bench.figures import Figures, show, spread_ms
from stt_engine.word_errors import words, words_reached


def score_clips(trials: Sequence[Trial]) -> Figures:
    speech = [trial.timeline for trial in trials if trial.clip.kind == "speech"]
    stops = [timeline.stop_s for timeline in speech if timeline.stop_s is not None]
    clear_ms = spread_ms(timeline.clear_s for timeline in speech)
    kinds = sorted({trial.clip.kind for trial in trials})
    return {
        "stop_ms": spread_ms(stops),
        **({"clear_ms": clear_ms} if clear_ms else {}),
        "stopped_within_300_ms": sum(0 < stop <= 0.3 for stop in stops),
        "stopped_before_onset": sum(stop < 0 for stop in stops),
        "paused_before_onset": sum(min(t.pauses, default=0) < 0 for t in speech),
        "classes": {k: _score_class([t for t in trials if t.clip.kind == k]) for k in kinds},
        "clips": {trial.clip.name: trial.timeline.stop_s for trial in trials},
    }


def _score_class(trials: Sequence[Trial]) -> Figures:
    paused = [trial for trial in trials if trial.timeline.pauses and not trial.timeline.barged_in]
    return {
        "clips": len(trials),
        "ended": sum(trial.timeline.barged_in for trial in trials),
        # For each clip that only paused the voice. None if the voice did not come back.
        "resumed_ms": {trial.clip.name: _resumed_ms(trial) for trial in paused},
    }


def _resumed_ms(trial: Trial) -> int | None:
    """The time from the end of the sound to the resume. It is negative if they overlapped."""
    if (resumed_s := trial.timeline.resumed_s) is None:
        return None
    return round((trial.clip.onset_s + resumed_s - trial.clip.sound_end_s) * 1000)


def tell_clips(figures: Figures) -> list[str]:
    lines = []
    for kind, score in figures["classes"].items():
        line = f"{kind}: {score['ended']} of {score['clips']} clips stopped the voice"
        if waits := list(score["resumed_ms"].values()):
            line += f"; {len(waits)} more paused it, and "
            if None in waits:
                line += f"after {waits.count(None)} it did not come back"
            else:
                line += f"it was back at most {max(waits)} ms after the sound's end"
        lines.append(line)
    if "clear_ms" in figures:
        lines.append(f"Speech onset to the carrier's clear: {show(figures['clear_ms'])}")
    return [
        *lines,
        f"Speech onset to silence (p50 / p95 / p99): {show(figures['stop_ms'])}",
        f"Within 300 ms: {figures['stopped_within_300_ms']}; "
        f"before the onset: {figures['stopped_before_onset']}; "
        f"paused before the onset: {figures['paused_before_onset']}",
    ]


def score_loss(lossy: Sequence[Trial], clean: Sequence[Trial]) -> Figures:
    """The extra time is taken clip by clip, for speech that stopped the voice both times."""
    before = {trial.clip: trial.timeline.stop_s for trial in clean}
    pairs = [(t.timeline.stop_s, before[t.clip]) for t in lossy if t.clip.kind == "speech"]
    extras = [late - early for late, early in pairs if late is not None and early is not None]
    return {"extra_stop_ms": spread_ms(extras), **score_clips(lossy)}


def count_self_interruptions(timelines: Sequence[Timeline]) -> Figures:
    """Scores the utterances during which the caller said nothing."""
    return {
        "utterances": len(timelines),
        "cancels": sum(timeline.barged_in for timeline in timelines),
        "pauses": sum(len(timeline.pauses) for timeline in timelines),
        "turns": sum(len(timeline.times("caller.started")) for timeline in timelines),
    }


def tell_self_interruptions(counts: Figures) -> str:
    return (
        f"{counts['cancels']} cancels, {counts['pauses']} pauses and "
        f"{counts['turns']} false turns in {counts['utterances']} utterances"
    )


def score_heard(trials: Sequence[Trial], transcripts: Sequence[str]) -> Figures:
    """Scores the trials that ended by barge-in, given a transcript of what each received."""
    cuts = []
    for trial, transcript in zip(trials, transcripts, strict=True):
        (heard,) = (e["heard_text"] for _, e in trial.timeline.events if "heard_text" in e)
        ahead = len(words(heard)) - words_reached(trial.text, transcript)
        cuts.append({"heard_text": heard, "transcript": transcript, "words_ahead": ahead})
    return {
        "within_one_word": sum(abs(cut["words_ahead"]) <= 1 for cut in cuts),
        "exact": sum(cut["words_ahead"] == 0 for cut in cuts),
        "cuts": cuts,
    }
