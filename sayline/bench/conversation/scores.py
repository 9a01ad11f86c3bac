"""Judges turns by what the caller heard and what the chat model was told. No I/O, no clock."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from sayline.bench.conversation.material import Turn
from sayline.bench.conversation.words import digits_in, has_phrase
from sayline.bench.figures import Figures, spread_ms

# A reply's own pauses are shorter than this, so sound that follows such a silence is a new reply.
REPLY_GAP_S = 0.5
PROMPT_S = 1.5
# With these errors, Sayline says a fixed phrase, which is audible but is no answer.
_APOLOGIES = {"transcription_failed", "reply_failed", "speech_delayed"}


@dataclass(frozen=True)
class Outcome:
    turn: Turn
    # When each audible packet came, counted from the caller's last sound.
    sounds_s: Sequence[float] = ()
    transcript: str = ""
    # Only Sayline tells of the rest: each turn that it heard, its stages' times, and error codes.
    heard_turns: Sequence[str] = ()
    stages_s: Mapping[str, float] = field(default_factory=dict)
    errors: Sequence[str] = ()

    @property
    def cut_in(self) -> bool:
        return any(self.turn.start_s - self.turn.end_s <= at < 0 for at in self.sounds_s)

    @property
    def delay_s(self) -> float | None:
        """None if the turn got no answer."""
        is_answer = self.transcript and _APOLOGIES.isdisjoint(self.errors)
        return reply_onset(self.sounds_s, 0) if is_answer else None

    @property
    def missed_phrases(self) -> list[str]:
        return [each for each in self.turn.phrases if not has_phrase(self.transcript, each)]

    @property
    def has_digits(self) -> bool:
        return digits_in(self.transcript) == self.turn.digits


def reply_onset(sounds: Sequence[float], since: float) -> float | None:
    """When the first reply that began after `since` did so. One that merely went on is not it."""
    pairs = pairwise([-math.inf, *sounds])
    return next((at for before, at in pairs if at >= since and at - before >= REPLY_GAP_S), None)


def new_words(before: str, after: str) -> str:
    """A chat request repeats all that the caller has said. Gives what the later one has added."""
    old, new = before.split(), after.split()
    shared = list(takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False)))
    return " ".join(new[len(shared) :])


def sum_up(outcomes: Sequence[Outcome]) -> Figures:
    """A percentile is None if it falls among the unanswered turns, which rank last."""
    delays_s = sorted(each.delay_s for each in outcomes if each.delay_s is not None)
    ranks = {f"p{p}_ms": math.ceil(p * len(outcomes) / 100) for p in (50, 95)}
    phrases = sum(len(each.turn.phrases) for each in outcomes)
    stages = dict.fromkeys(stage for each in outcomes for stage in each.stages_s)
    return {
        "turns": len(outcomes),
        "answered": len(delays_s),
        **{
            name: round(1000 * delays_s[rank - 1]) if 0 < rank <= len(delays_s) else None
            for name, rank in ranks.items()
        },
        "prompt": sum(map(_is_prompt, outcomes)),
        "cut_in": sum(each.cut_in for each in outcomes),
        "phrases": phrases,
        "phrases_understood": phrases - sum(len(each.missed_phrases) for each in outcomes),
        "numbers": sum(each.turn.digits is not None for each in outcomes),
        "numbers_right": sum(each.has_digits for each in outcomes),
        "stages_ms": {
            stage: spread_ms(each.stages_s.get(stage) for each in outcomes) for stage in stages
        },
        "details": [_detail(each) for each in outcomes],
    }


def _is_prompt(outcome: Outcome) -> bool:
    """Without the last test, a server that talks whenever it can would do well."""
    return outcome.delay_s is not None and outcome.delay_s <= PROMPT_S and not outcome.cut_in


def _detail(outcome: Outcome) -> Figures:
    return {
        "file": outcome.turn.name,
        "delay_ms": None if outcome.delay_s is None else round(1000 * outcome.delay_s),
        "cut_in": outcome.cut_in,
        "transcript": outcome.transcript,
        "missed_phrases": outcome.missed_phrases,
        "digits": outcome.turn.digits,
        "stages_ms": {stage: round(1000 * s) for stage, s in outcome.stages_s.items()},
        "errors": list(outcome.errors),
    }
