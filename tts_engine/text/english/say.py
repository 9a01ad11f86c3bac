"""The ways to say a number, and the patterns that several rules share."""

import re

from tts_engine.text.script import Match
from tts_engine.text.spelling import spell

# With commas in threes, or as in India.
NUMBER = r"(?:(?:[0-9]{1,3}(?:,[0-9]{2,3})*,[0-9]{3}(?![0-9])|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+)"
# Not in the middle of a word or of another number.
START = r"(?<![\w.])(?<![0-9],)"
# A hyphen is a sign only at the start of a word.
MINUS = r"""(?:(?<![^\s(\["“=:~≈])[-–]|−)"""
TO = r"(?:[-–—]|[ ][-–][ ])"

# Past the trillions, nobody follows a number's name.
_MAX_DIGITS = 15
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_NO_MORE_WORDS = re.compile(r"[\W_]*\Z")


def cardinal(number: int | str) -> str:
    return spell(int(number), "en")


def ordinal(number: int | str) -> str:
    return spell(int(number), "en", "ordinal")


def year(number: int | str) -> str:
    return spell(int(number), "en", "numbering-year").replace("oh-", "oh ")


def digits(written: str) -> str:
    """Each digit by itself. Anything else is left out."""
    return " ".join(_DIGITS[int(char)] for char in written if char.isdecimal())


def pair(written: str) -> str:
    """Two digits, as of minutes or of a short year."""
    return f"oh {digits(written[1])}" if written[0] == "0" else cardinal(written)


def number(written: str) -> str:
    """What `NUMBER` matches."""
    whole, point, decimals = written.replace(",", "").partition(".")
    has_name = 0 < len(whole) <= _MAX_DIGITS and whole[0] != "0"
    said = cardinal(whole) if has_name else digits(whole)
    return f"{said} point {digits(decimals)}".lstrip() if point else said


def before(match: Match, pattern: re.Pattern[str]) -> bool:
    """Whether the words just before a match end in a pattern."""
    return bool(pattern.search(match.string, max(0, match.start() - 40), match.start()))


def last_stop(match: Match) -> str:
    """The stop of an abbreviation, if it is the sentence's too."""
    ends = match.group().endswith(".") and _NO_MORE_WORDS.match(match.string, match.end())
    return "." if ends and not set(".!?") & set(match.string[match.end() :]) else ""
