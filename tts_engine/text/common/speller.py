"""Says text one character at a time, so that it can be written down."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tts_engine.text.script import Match

# A longer run of digits is said in threes and fours.
_MAX_RUN = 6
_WORD_FOLLOWS = re.compile(r"\s+[^\s,.;:!?)]")


@dataclass(frozen=True)
class Speller:
    digit_names: Sequence[str]
    # The names of marks, such as "dot" and "slash".
    marks: Mapping[str, str]
    # How to say that a letter is a capital.
    capital: str
    # The letters that are not said by their names even when they stand alone.
    letter_names: Mapping[str, str] = field(default_factory=dict)

    def digits(self, written: str) -> str:
        """Each digit by itself. Anything else is left out."""
        return " ".join(self.digit_names[int(char)] for char in written if char.isdecimal())

    def letter(self, char: str) -> str:
        upper = char.upper() if len(char.upper()) == 1 else char
        return self.letter_names.get(upper, upper)

    def code(self, written: str) -> str:
        """A comma follows every letter. Without one, a letter such as "A" is taken for a word."""
        has_both_cases = written not in (written.upper(), written.lower())
        parts: list[str] = []
        for part in re.findall(r"[0-9]+|[^\W\d]|[+/]", written):
            if part.isdecimal():
                parts += map(self.digits, _in_runs(part))
            elif part in "+/_":
                parts.append(self.marks[part])
            elif has_both_cases and part.isupper():
                parts.append(self.capital.format(self.letter(part)))
            else:
                parts.append(self.letter(part))
        return ", ".join(parts).replace(f"{self.marks['+']},", self.marks["+"])


def pause_after(match: Match) -> str:
    """The comma that keeps a last letter apart from the next word."""
    ends_in_letter = match.group().rstrip(".")[-1].isalpha()
    return "," if ends_in_letter and _WORD_FOLLOWS.match(match.string, match.end()) else ""


def _in_runs(digits: str) -> list[str]:
    if len(digits) <= _MAX_RUN:
        return [digits]
    runs = []
    while digits:
        size = 3 if len(digits) % 4 else 4
        runs.append(digits[:size])
        digits = digits[size:]
    return runs
