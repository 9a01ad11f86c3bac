"""Rewrites text by rules, keeping track of where each character came from."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

Match = re.Match[str]
# What to say for a match, or None to leave it to later rules.
Say = Callable[[Match], str | None]

# Stands in for text that a rule has taken, so that later rules see neither a word nor a space.
TAKEN = "\0"
# Rules may look back at this much of what has been said already, as in "Your code:", "4821".
# A carriage return, which plain text never has, stands between that and their own text.
CONTEXT_CHARS = 80

_BETWEEN_NUMBERS = re.compile(r"(?<=[0-9])\s[$€£]?[0-9]")
_SPELLED = re.compile(r"[^\W\d], \w")
_AFTER_WORD = re.compile(r"(?<=[\w'’][a-zà-ÿ]) ")
_NO_MORE_WORDS = re.compile(r"[\W_]*\Z")


class Rules:
    """Rules in order of precedence. They are tried only on text in which `sign` is found."""

    def __init__(self, sign: str) -> None:
        self.sign = re.compile(sign)
        self.rules: list[tuple[re.Pattern[str], Say]] = []

    def on(self, *patterns: str) -> Callable[[Say], Say]:
        def add(say: Say) -> Say:
            self.rules += [(re.compile(pattern, re.VERBOSE), say) for pattern in patterns]
            return say

        return add

    def corrected(self, correct: Callable[[str], str]) -> "Rules":
        """The same rules, with a change to whatever they say."""
        book = Rules(self.sign.pattern)
        book.rules = [(pattern, partial(_correct, say, correct)) for pattern, say in self.rules]
        return book


def _correct(say: Say, correct: Callable[[str], str], match: Match) -> str | None:
    said = say(match)
    return said and correct(said)


def before(match: Match, pattern: re.Pattern[str]) -> bool:
    """Whether the words just before a match end in a pattern."""
    return bool(pattern.search(match.string, max(0, match.start() - 40), match.start()))


def last_stop(match: Match) -> str:
    """The stop of an abbreviation, if it is the sentence's too."""
    rest = match.string[match.end() :]
    ends = match.group().endswith(".") and _NO_MORE_WORDS.match(rest) and TAKEN not in rest
    return "." if ends and not set(".!?") & set(rest) else ""


class Edit(NamedTuple):
    start: int
    end: int
    said: str


class Script(NamedTuple):
    text: str
    # For each character, how much of the first text has been said with it.
    reach: Sequence[int]

    @classmethod
    def of(cls, text: str) -> "Script":
        return cls(text, range(1, len(text) + 1))

    def rewritten(self, books: Iterable[Rules], context: str = "") -> "Script":
        edits = sorted(_find_edits(context + self.text, len(context), books))
        return self.edited([self._kept_apart(edit) for edit in edits])

    def _kept_apart(self, edit: Edit) -> Edit:
        """Without a pause, "20 5" is heard as 25, and the "S" of "that's S, A, M" is lost."""
        start, end, said = edit
        if said[-1:].isalpha() and _BETWEEN_NUMBERS.match(self.text, end):
            said += ","
        if start and _SPELLED.match(said) and _AFTER_WORD.match(self.text, start - 1):
            start, said = start - 1, f", {said}"
        return Edit(start, end, said)

    def edited(self, edits: Sequence[Edit]) -> "Script":
        """What an edit replaces counts as said only with the last character of its replacement."""
        if not edits:
            return self
        text, at = "", 0
        reach: list[int] = []
        for start, end, said in edits:
            text += self.text[at:start]
            reach += self.reach[at:start]
            if said:
                # As in "B2B": words must not run into their neighbours.
                said = " " * (text[-1:].isalnum() and said[0].isalnum()) + said
                said += " " * (said[-1].isalnum() and self.text[end : end + 1].isalpha())
                text += said
                reach += [reach[-1] if reach else 0] * (len(said) - 1) + [self.reach[end - 1]]
            at = end
        return Script(text + self.text[at:], [*reach, *self.reach[at:]])


def _find_edits(text: str, at: int, books: Iterable[Rules]) -> Iterable[Edit]:
    for book in books:
        if not book.sign.search(text, max(0, at - 1)):
            continue
        for pattern, say in book.rules:
            for match in pattern.finditer(text, at):
                if TAKEN not in match.group() and (said := say(match)) is not None:
                    start, end = match.span()
                    text = text[:start] + TAKEN * (end - start) + text[end:]
                    yield Edit(start - at, end - at, said)
