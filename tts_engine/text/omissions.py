"""Words that were left out against the writer's likely wish, and why."""

from dataclasses import dataclass, replace
from enum import StrEnum

_SAMPLE_CHARS = 40


class Reason(StrEnum):
    # Words in a script that the voice cannot read.
    UNREADABLE_SCRIPT = "unreadable_script"
    # What follows a long code fence, a comment or an element such as <think> that never closed.
    UNCLOSED_MARKUP = "unclosed_markup"


@dataclass(frozen=True)
class Omission:
    """All that was left out for one reason. Text between `start` and `end` may have been said."""

    reason: Reason
    start: int
    end: int
    # For unreadable words, their first few letters.
    sample: str = ""


class Omissions(dict[Reason, Omission]):
    """One record for each reason, so that no text can make it grow."""

    def add(self, reason: Reason, start: int, end: int, sample: str = "") -> None:
        first = self.get(reason) or Omission(reason, start, end)
        self[reason] = replace(first, end=end, sample=(first.sample + sample)[:_SAMPLE_CHARS])
