"""What a language's rules need to know that CLDR does not tell."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tts_engine.text.common.cues import CueWords


@dataclass(frozen=True, kw_only=True)
class Table:
    """A field is a word, or else is in the form that the function of `tables` in brackets reads."""

    cues: CueWords
    # A pattern for a postcode that has letters.
    postcode: str = "(?!)"
    # The names of marks in an address, and of the decimal comma [pairs].
    marks: str
    # Symbols between or before numbers, and abbreviations before them [pairs].
    symbols: str
    # Letters that are read as words even when they stand alone [pairs].
    letters: str = ""
    capital: str

    # As in "10 to 20", "a score of 3 to 2", "2 and a half", "euros per day", "a million of euros".
    to: str
    against: str
    plus: str
    per: str
    of: str = ""
    # The singular and plural of "times".
    times: str
    # 1/2, 1/3, 2/3, 1/4 and 3/4, with commas between them.
    fractions: str

    # Feminine nouns, the words after a number that are no nouns, and the words before a number
    # that make it a label, which agrees with nothing [either].
    feminine: str = ""
    not_nouns: str
    labels: str
    # CLDR's rule set for a count, given the number, the text before it, the noun and its gender.
    count_form: Callable[[int, str, str, bool], str]
    # The endings of ordinals, each with its rule set [pairs].
    ordinals: str = ""
    # Endings that make one word with a number [either].
    suffixes: str = ""
    # Where "3." is "third": the rule set, given the text before and after. None if it is "three".
    dotted_form: Callable[[str, str], str | None] | None = None

    # Short names for currencies, with their hundredths [names]. CLDR names the others.
    currencies: str
    cents: str
    # What joins the cents to an amount.
    with_cents: str
    # Abbreviations of thousands, millions and billions, each with its power of ten [pairs].
    scales: str
    # More ways to write units, each with a symbol that every language has [pairs].
    units: str = ""

    # The first day of a month, and what joins a day, a month and a year.
    first_day: str = ""
    date_link: str = " "
    # More abbreviations of months, each with its number [pairs].
    months: str = ""
    # Abbreviations of weekdays that are also words, and the words before a date or a year [either].
    homographs: str = ""
    date_cues: str
    year_cues: str = ""

    # A time on the hour, and one past it. The fields are `hour`, `hours`, `minute` and `padded`.
    clock: tuple[str, str]
    # One o'clock, where the first of those does not fit it.
    one_oclock: str = ""
    # The words after and before a time [either].
    time_suffixes: str
    time_cues: str = ""
    # The letter in "14h30".
    hour_letter: str = "h"
    # Morning, afternoon and night. Without them, "3 PM" is said as 15:00.
    day_periods: tuple[str, str, str] | None = None

    # Patterns, with what replaces them in anything that is said.
    corrections: Mapping[str, str] = field(default_factory=dict)


def by_gender(number: int, before: str, noun: str, is_feminine: bool) -> str:
    return "cardinal-feminine" if is_feminine else "cardinal-masculine"
