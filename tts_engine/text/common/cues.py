"""Tells a code from a quantity by the words around it."""

import re
from dataclasses import dataclass
from enum import IntEnum

from tts_engine.text.common.tables import either
from tts_engine.text.script import CONTEXT_CHARS, Match


@dataclass(frozen=True)
class CueWords:
    """A language's words, each set in the form that `either` takes. Case does not matter."""

    # A number after one of these is a code: "PIN".
    codes: str
    # A number after one of these may be a code or a quantity: "order".
    records: str
    # What leads to the last digits of a number, or to a year: "ends in".
    endings: str
    # What may stand between any of those and the number: "is".
    links: str
    # What shows that a number to come is a quantity: "balance".
    totals: str
    # What is counted, besides currencies and units: "people".
    counted: str
    # What looks like any plural noun.
    plurals: str = ""


class Cue(IntEnum):
    NONE = 0
    # A word such as "order", or one such as "code" elsewhere in the sentence.
    WEAK = 1
    STRONG = 2


class Cues:
    def __init__(self, words: CueWords, units: str) -> None:
        """`units` is a pattern for the symbols and names of units and currencies."""
        self.codes = f"(?i:{either(words.codes)})"
        self.counted = rf"[ -]?(?:{units}|(?i:{either(words.counted)}))(?![\w'’])"
        records, link = either(words.records), either(words.links)
        gap = r"""[\s:#(“„«"'‘=*…]{0,5}"""
        # Up to the number, over any others in a list of them.
        rest = rf"(?:{gap}[0-9]{{3,}}(?:,|,?[ ][^\W\d]{{1,4}})[ ]){{0,4}}{gap}\Z"
        links = rf"[.,?]?(?:{gap}\b{link}(?!\w)\.?){{0,4}}(?:[ ][-–—][ ])?"
        self._strong = re.compile(rf"(?i)\b{self.codes}(?!\w){links}{rest}")
        self._weak = re.compile(rf"(?i)\b{records}(?!\w){links}{rest}")
        self._distant = re.compile(rf"(?i)\b{self.codes}(?!\w)[^.!?]*(?:\b{link}\b|:){rest}")
        self._ending = re.compile(rf"(?i)\b{either(words.endings)}\b{rest}")
        self._has_digits = re.compile(rf"(?i)\b(?:{self.codes}|{words.records.split()[0]})\b")
        self._total = re.compile(rf"(?i)\b{either(words.totals)}\b[^.!?,0-9\0]{{0,30}}\Z")
        self._follows = re.compile(rf"(?i) {link} (?:\w+ ){{1,3}}{self.codes}(?!\w)")
        self._counted = re.compile(self.counted)
        self._plural = re.compile(rf"[ ]{either(words.plurals)}\b")

    def of(self, match: Match) -> Cue:
        text = _text_before(match)
        if self._strong.search(text):
            return Cue.STRONG
        if self._ending.search(text):
            may_be_year = re.fullmatch("(?:19|20)[0-9]{2}", match.group())
            return Cue.NONE if may_be_year and not self._has_digits.search(text) else Cue.STRONG
        is_near = (
            self._weak.search(text)
            or self._distant.search(text)
            or self._follows.match(match.string, match.end())
        )
        return Cue.WEAK if is_near and not self.is_total(match) else Cue.NONE

    def is_total(self, match: Match) -> bool:
        return bool(self._total.search(_text_before(match)))

    def is_counted(self, text: str, at: int) -> bool:
        """Whether the number that ends here has a unit, or something else that is only counted."""
        return bool(self._counted.match(text, at))

    def has_plural(self, match: Match) -> bool:
        return bool(self._plural.match(match.string, match.end()))


def _text_before(match: Match) -> str:
    return match.string[max(0, match.start() - CONTEXT_CHARS) : match.start()]
