"""The ways to say a number."""

from tts_engine.text.common.numerals import Number, parse
from tts_engine.text.common.speller import Speller
from tts_engine.text.common.spelling import spell
from tts_engine.text.common.tables import pairs

SPELLER = Speller(
    ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"),
    pairs(
        ". dot; / slash; @ at; - dash; _ underscore; + plus; : colon; ~ tilde; % percent; = equals"
    ),
    capital="capital {}",
)
digits = SPELLER.digits


def cardinal(number: int | str) -> str:
    return spell(int(number), "en")


def ordinal(number: int | str) -> str:
    return spell(int(number), "en", "ordinal")


def year(number: int | str) -> str:
    return spell(int(number), "en", "numbering-year").replace("oh-", "oh ")


def pair(written: str) -> str:
    """Two digits, as of minutes or of a short year."""
    return f"oh {digits(written[1])}" if written[0] == "0" else cardinal(written)


def value(written: str) -> Number:
    return parse(written, ".")


def number(written: str, comma: str = "point") -> str:
    """What `NUMBER` matches. `comma` is the word for a decimal comma."""
    parts = value(written)
    said = cardinal(parts.whole) if parts.has_name else digits(parts.whole)
    if not parts.mark:
        return said
    return f"{said} {comma if parts.mark == ',' else 'point'} {digits(parts.decimals)}".lstrip()
