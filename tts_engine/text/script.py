"""Rewrites text by rules, keeping track of where each character came from."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

Match = re.Match[str]
# What to say for a match, or None to leave it to later rules.
Say = Callable[[Match], str | None]

# Stands in for text that a rule has taken, so that later rules see neither a word nor a space.
TAKEN = "\0"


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

    def rewritten(self, books: Iterable[Rules]) -> "Script":
        return self.edited(sorted(_find_edits(self.text, books)))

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


def _find_edits(text: str, books: Iterable[Rules]) -> Iterable[Edit]:
    for book in books:
        if not book.sign.search(text):
            continue
        for pattern, say in book.rules:
            for match in pattern.finditer(text):
                if TAKEN not in match.group() and (said := say(match)) is not None:
                    start, end = match.span()
                    text = text[:start] + TAKEN * (end - start) + text[end:]
                    yield Edit(start, end, said)
