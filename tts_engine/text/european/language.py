"""A locale's ways to say a number."""

import re
import unicodedata
from decimal import Decimal

from babel import Locale

from tts_engine.text.common import cldr
from tts_engine.text.common.cues import Cues
from tts_engine.text.common.numerals import Number, parse
from tts_engine.text.common.speller import Speller
from tts_engine.text.common.spelling import spell
from tts_engine.text.common.tables import Name, any_of, either, pairs
from tts_engine.text.european import names
from tts_engine.text.european.table import Table
from tts_engine.text.script import Match

FRACTION = r"""(?: (?:(?P<units>[0-9]{1,3}) (?:[ ]|(?=[^/0-9])))?
    (?P<fraction> [¼-¾⅓-⅞] | (?<![0-9/])(?:1/2|[12]/3|[13]/4)(?![0-9/]) ) )"""

# The regions that have their own names for numbers.
_SPELLING = {"de_CH": "de_CH", "de_LI": "de_CH", "fr_BE": "fr_BE", "fr_CH": "fr_CH"}
_FRACTIONS = ("1/2", "1/3", "2/3", "1/4", "3/4")
_NEXT_WORD = re.compile(r"(?:[ ]mil\b)?[ ]([^\W\d_]+)(?![\w'’])")
_MILLIONS = re.compile(r"[mb]ill?[ih]?(?:[oó]n|ard|ão|ões)\w*\Z")


class Language:
    def __init__(self, table: Table, locale: str) -> None:
        self.table = table
        self.locale = Locale.parse(locale)
        code, region = self.locale.language, self.locale.territory
        # CLDR's plain Portuguese is that of Brazil, which no other region follows.
        is_iberian = code == "pt" and region not in (None, "BR")
        self._spelling = "pt_PT" if is_iberian else _SPELLING.get(locale, code)
        # The Swiss write either decimal mark, and group digits with neither.
        self._decimal_marks = ".," if region in ("CH", "LI") else cldr.decimal_mark(locale)
        self._corrections = [(re.compile(old), new) for old, new in table.corrections.items()]
        self._feminine = re.compile(rf"(?i){either(table.feminine)}\b")
        self._not_noun = re.compile(either(table.not_nouns))
        self._label = re.compile(rf"(?i)\b{either(table.labels)} \Z")
        self._fractions = dict(zip(_FRACTIONS, table.fractions.split(", "), strict=True))

        self.symbols = pairs(table.symbols)
        self.currencies = names.currencies(table, locale)
        self.units = names.units(table, locale)
        self.scales = names.scales(locale)
        digits = [self.cardinal(digit) for digit in range(10)]
        self.speller = Speller(digits, pairs(table.marks), table.capital, pairs(table.letters))
        counted = [*self.units.values(), *self.scales.values(), *names.periods(locale)]
        self.cues = Cues(table.cues, any_of([*self.units, *(name.many for name in counted)]))

    def correct(self, said: str) -> str:
        for pattern, replacement in self._corrections:
            said = pattern.sub(replacement, said)
        return said

    def cardinal(self, number: int | str, form: str = "numbering") -> str:
        """`form` names one of CLDR's rule sets, which may also be an ordinal's."""
        return spell(int(number), self._spelling, form)

    def year(self, written: str) -> str:
        if len(written) < 4:
            return self.number(Number(written))
        in_hundreds = self.table.year_cues and 1100 <= int(written) < 2000
        return self.cardinal(written, "numbering-year" if in_hundreds else "numbering")

    def value(self, written: str) -> Number:
        return parse(written, self._decimal_marks)

    def number(self, number: Number, noun: str = "", before: str = "") -> str:
        """A number, in agreement with any noun that it counts.

        A decimal mark is called what it is, so a listener can write down what was written.
        """
        if not number.has_name:
            said = self.speller.digits(number.whole)
        elif noun and not number.mark:
            is_feminine = bool(self._feminine.match(noun))
            form = self.table.count_form(int(number.whole), before, noun, is_feminine)
            said = self.cardinal(number.whole, form)
        else:
            said = self.cardinal(number.whole)
        if not number.mark:
            return said
        mark = self.speller.marks[number.mark]
        return f"{said} {mark} {self.speller.digits(number.decimals)}".lstrip()

    def count(self, number: Number, name: Name, before: str = "") -> str:
        noun = self.noun(number, name)
        return self.join(self.number(number, noun, before), noun)

    def noun(self, number: Number, name: Name) -> str:
        if len(number.whole) > 1:
            return name.many
        value = Decimal(f"0{number.whole}.{number.decimals[:6]}")
        return name.one if self.locale.plural_form(value) == "one" else name.many

    def join(self, number: str, noun: str) -> str:
        return f"{self.before_noun(number)} {noun}"

    def before_noun(self, number: str) -> str:
        """In the Romance languages, millions are "of" something."""
        return f"{number} {self.table.of}" if self.table.of and _MILLIONS.search(number) else number

    def fraction(self, match: Match) -> str:
        """What `FRACTION` matches."""
        written = unicodedata.normalize("NFKC", match["fraction"]).replace("⁄", "/")
        said = self._fractions.get(written) or f" {self.symbols['÷']} ".join(
            map(self.cardinal, written.split("/"))
        )
        units = match["units"]
        return f"{self.cardinal(units)} {self.table.plus} {said}" if units else said

    def minus(self, sign: str | None) -> str:
        return f"{self.symbols['−']} " if sign else ""

    def noun_after(self, match: Match) -> str:
        """The next word, if it seems to be a noun."""
        word = _NEXT_WORD.match(match.string, match.end())
        return word[1] if word and not self._not_noun.fullmatch(word[1]) else ""

    def is_label(self, match: Match) -> bool:
        return bool(self._label.search(text_before(match)))


def text_before(match: Match) -> str:
    return match.string[max(0, match.start() - 40) : match.start()]
