"""Numbers as they are written, with either decimal mark and any way of grouping digits."""

import re
import unicodedata
from typing import NamedTuple

# "2 500 mg tablets" and "2 100-dollar bills" have two numbers.
_SIZED = r"[0-9]{1,2}[ ][1-9][0-9]{2}(?:-[a-z]|[ ]?(?:mc?g|ml|g|dollar)[ ][a-z]{3,}s\b)"
# In threes, or with commas as in India.
GROUPED = rf"""(?: (?!{_SIZED}) [1-9][0-9]{{0,2}} (?:
      (?:(?:[ ][0-9]{{3}}(?![0-9])){{1,6}} | (?:['’][0-9]{{3}}(?![0-9])){{1,6}}) (?:[.,][0-9]++)?
    | (?:,[0-9]{{2,3}}){{0,6}} ,[0-9]{{3}} (?:\.[0-9]++)?
    | (?:\.[0-9]{{3}}){{1,6}} (?:,[0-9]++)?
    ) (?![0-9]|[.,][0-9]) )"""
# The commas of "1,2,3" are not decimal marks.
NUMBER = rf"""(?: {GROUPED} | (?<![0-9],) [0-9]++ ,[0-9]++ (?![.,][0-9])
    | [0-9]++ (?:\.[0-9]++)? | \.[0-9]++ )"""
# Not in the middle of a word or of another number.
START = r"(?<![\w.])(?<![0-9][,'’])"
END = r"(?![\w%]|[.,][0-9])"
# A hyphen is a sign only at the start of a word.
MINUS = r"""(?:(?<![^\s(\["“„«¿¡=:~≈])[-–]|−)"""
# As in "10⁻³".
EXPONENT = "(?P<sign>⁻)?(?P<exponent>[⁰¹²³⁴-⁹]{1,3})"
TO = r"(?:[-–—]|[ ][-–][ ])"
# Past the trillions, nobody follows a number's name.
_MAX_DIGITS = 15

_GROUPED = re.compile(GROUPED, re.VERBOSE)
_MARK = re.compile("[^0-9]")


class Number(NamedTuple):
    whole: str
    # The decimal mark as it was written, if there is one.
    mark: str = ""
    decimals: str = ""

    @property
    def has_name(self) -> bool:
        """Whether the whole part is said as a number, and not as digits."""
        return self.whole == "0" or (0 < len(self.whole) <= _MAX_DIGITS and self.whole[0] != "0")

    @property
    def cents(self) -> str | None:
        """The decimals as hundredths, if they are that. "" is none at all."""
        return self.decimals.ljust(2, "0").lstrip("0") if len(self.decimals) <= 2 else None


def parse(written: str, decimal_marks: str) -> Number:
    """What `NUMBER` matches. Only "1.234" and "1,234" depend on the language's decimal marks."""
    marks = _MARK.findall(written)
    if not marks:
        return Number(written)
    head, mark, tail = written.rpartition(marks[-1])
    if len(marks) > 1:
        is_decimal = mark != marks[0]
    else:
        is_decimal = mark in decimal_marks or not is_grouped(written)
    if is_decimal and mark in ".,":
        return Number(_MARK.sub("", head), mark, tail)
    return Number(_MARK.sub("", written))


def exponent(written: str) -> int:
    return int(unicodedata.normalize("NFKC", written))


def is_grouped(written: str) -> bool:
    return bool(_GROUPED.fullmatch(written))
