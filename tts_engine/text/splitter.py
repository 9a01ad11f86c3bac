"""Cuts text, as it arrives, into pieces that a model can speak in one go."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

_CLOSERS = r"""["'”’»)\]」』）]*"""
# Tags such as <laugh> that no words follow stay with the sentence before: alone, they say little.
_LAST_TAGS = r"(?:\s*<\w+>)+(?:[.!?]+(?=\s|$)|(?=\s*$|\s*\n\s*\n))"
# A Western stop ends a sentence only before white space; a full-width one needs none.
_SENTENCE_END = re.compile(
    rf"[.!?…।؟]+{_CLOSERS}(?:{_LAST_TAGS}|(?=\s|$))|[。！？]+{_CLOSERS}(?:{_LAST_TAGS})?|\n\s*\n"
)
_UNFINISHED_TAG = re.compile(r"(?:<\w+>\s*)*<\w*")
_CLAUSE_END = re.compile(r"[,;:](?=\s)|[，；：、—\n]")
_SPACE = re.compile(r"\s")
_WORDLESS = re.compile(r"[\W_]{16,}\s")  # skipped in one go, not a stop at a time
_BLANK = re.compile(r"[\s\x00-\x1f\x7f]+")
# What a full stop may follow without ending the sentence.
_ABBREVIATION = re.compile(
    r"""(?x)
    (?<![\w'’])
    (?: Mr|Mrs|Ms|Mx|Dr|Prof|Sr|Jr|St|Mt|Gen|Capt|Lt|Sgt|Rev|Hon|[Ff]ig|vs|cf|approx
      | [A-HJ-Z]                  # an initial
      | (?:[^\W\d_]\.)+[^\W\d_]   # e.g, p.m, U.S
    )$
    | ^\s*\d{1,2}$                # the number of a list item
    """
)


@dataclass(frozen=True)
class Piece:
    """What a model is to say, for the utterance's text from character `start` on."""

    text: str
    start: int

    def locate(self, chars: int) -> int:
        """How much of the utterance's text has been spoken, once this much of `text` has."""
        return self.start + chars


@dataclass(frozen=True)
class Reading:
    """How text is to be read to one voice."""

    # Such as "en" or "de-AT". Without one, numbers and dates are left for the model to read.
    language: str | None = None
    # The tags that the model knows; others are dropped. `None` keeps them all.
    tags: Sequence[str] | None = ()
    # Split the text, and change nothing in it.
    verbatim: bool = False


def speech_length(text: str) -> int:
    """How long text takes to say, counted in Latin letters."""
    return sum(map(_char_length, text))


def _char_length(char: str) -> int:
    if char.isdigit():
        return 5
    return 3 if char >= "\u2e80" else 1  # CJK: a syllable each


def tidy(text: str) -> str:
    """Text as a model should see it: one line, without control characters."""
    return _BLANK.sub(" ", text).strip()


class Splitter:
    """Gives one sentence at a time. One over `limit` is cut at a clause, or else at a word."""

    def __init__(self, limit: int, reading: Reading | None = None) -> None:
        self._limit = limit
        self._pending = ""
        self._start = 0
        self.closed = False

    @property
    def chars(self) -> int:
        """How much text has been added in all."""
        return self._start + len(self._pending)

    @property
    def finished(self) -> bool:
        return self.closed and not self._pending

    def add(self, text: str) -> None:
        self._pending += text

    def end_piece(self) -> None:
        """No piece runs on from the text so far into what is added later."""

    def close(self) -> None:
        self.closed = True

    def take(self, *, stalled: bool = False, hurried: bool = False) -> Piece | None:
        """The next piece with anything to say in it, if one is ready.

        A stop at the very end of the text may yet turn out to be part of "3.50", and one before
        a lower-case word may end an abbreviation. They count once open text has `stalled`.
        """
        while True:
            wordless = _WORDLESS.match(self._pending)
            cut = wordless.end() if wordless else self._find_cut(stalled and not self.closed)
            if not cut:
                return None
            piece = Piece(self._pending[:cut], self._start)
            self._pending = self._pending[cut:]
            self._start += cut
            if any(map(str.isalnum, piece.text)):
                return piece

    def _find_cut(self, stalled: bool) -> int:
        text = self._pending
        fits = bisect_right(list(accumulate(map(_char_length, text[: self._limit]))), self._limit)
        for end in _SENTENCE_END.finditer(text, 0, fits + 1):
            if end.end() <= fits and _ends_sentence(text, end, stalled):
                return end.end()
        if fits == len(text):
            return fits if self.closed else 0
        for pattern in (_CLAUSE_END, _SPACE):
            # Nothing from the first third: a scrap of a piece sounds worse than a worse cut.
            if cuts := list(pattern.finditer(text, fits // 3, fits)):
                return cuts[-1].end()
        return fits


def _ends_sentence(text: str, end: re.Match[str], stalled: bool) -> bool:
    mark = end.group()
    if mark == "." and _ABBREVIATION.search(text, 0, end.start()):
        return False
    following = text[end.end() :].lstrip()
    if stalled or not following or _UNFINISHED_TAG.fullmatch(following):
        return stalled
    return mark[0] == "\n" or not following[0].islower() or mark in ("!", "?", "。", "！", "？")
