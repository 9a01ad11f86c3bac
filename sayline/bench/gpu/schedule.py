"""Which stages are run, in what order, and for how long. No I/O, no clock."""

from collections.abc import Sequence
from dataclasses import dataclass

# What starting and finishing take is kept out of the ten minutes.
TOTAL_S = 585
# With real weights each stage that loads them has this much more, to read 15 GB.
_READING_S = 60
# A stage may take this many times its share, at the cost of the less important ones after it.
_OVERRUN = 1.5


@dataclass(frozen=True)
class Stage:
    # The module of this package that does the work.
    kind: str
    # About how long the stage should take on an H100.
    share_s: int
    precision: str | None = None
    # The stage that must have passed before this one is worth running.
    needs: str | None = None

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.precision}" if self.precision else self.kind


MACHINE = Stage("machine", 20)


def plan(precisions: Sequence[str], *, real_weights: bool, quick: bool) -> list[Stage]:
    """The stages after `MACHINE`. The first precision is profiled, and the first two are loaded."""
    precisions = precisions[:1] if quick else precisions
    first, reading_s = precisions[0], _READING_S * real_weights

    def after_check(kind: str, share_s: int, precision: str) -> Stage:
        return Stage(kind, share_s + reading_s, precision, f"correctness-{precision}")

    # The first also compiles the kernels.
    stages = [
        Stage("correctness", (90 if each == first else 45) + reading_s, each) for each in precisions
    ]
    if real_weights:
        stages += [Stage("samples", 45 + reading_s, each) for each in precisions]
        stages.append(Stage("transcripts", 120))
    stages += [after_check("loads", 130 if each == first else 100, each) for each in precisions[:2]]
    if not quick:
        stages.append(Stage("baseline", 35 + reading_s, needs=f"correctness-{first}"))
    stages.append(after_check("steps", 60, first))
    if not quick:
        stages.append(Stage("tuning", 60, needs=f"correctness-{first}"))
    return stages


def allowance_s(stages: Sequence[Stage], left_s: float) -> float:
    """How long the first of the remaining stages may take. Time that others saved is passed on."""
    share_s, all_s = stages[0].share_s, sum(stage.share_s for stage in stages)
    # Nothing is timed unless a check has passed, so a check is given longer to finish.
    overrun = 2 * _OVERRUN if stages[0].kind == "correctness" else _OVERRUN
    return min(left_s, overrun * share_s * max(1, left_s / all_s))
