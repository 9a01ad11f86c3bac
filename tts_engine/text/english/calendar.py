"""Dates and times of day."""

import re

from tts_engine.text.english import say
from tts_engine.text.english.say import START, TO
from tts_engine.text.script import Match, Rules

DATES = Rules(r"[0-9][-/.][0-9]{1,2}[-/.][0-9]|[0-9](?:st|nd|rd|th)? |[a-z]\.? [0-9]")
TIMES = Rules(r"[0-9](?::[0-9]| ?[apAP]\.?[mM])")

_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_BY_SHORT_NAME = {month[:3]: month for month in _MONTHS}
_MONTH = rf"\b(?P<month>(?:{'|'.join(_MONTHS)})\b|(?:Sept|{'|'.join(_BY_SHORT_NAME)})\b\.?)"
_DAY = r"(?:3[01]|[12][0-9]|0?[1-9])(?:st|nd|rd|th)?"
_DAYS = rf"(?P<day>{_DAY})(?:{TO}(?P<last>{_DAY}))?"
_YEAR = r"(?P<year>[12][0-9]{3})"
_END = r"(?![\w%]|[-.,:/][0-9])"
_THE = re.compile(r"(?i)\bthe \Z")
_VERSION = re.compile(r"(?i)\b(?:version|release|build|v\.?) \Z")

_HALF = r"[apAP](?:\.[mM]\b\.?|[mM]\b)"
_HOUR = r"(?:1[0-2]|0?[1-9])(?:[:.][0-5][0-9](?::[0-5][0-9])?)?"
_CLOCK = r"(?:2[0-4]|[01]?[0-9]):[0-5][0-9](?::[0-5][0-9])?"


@DATES.on(
    rf"""{START} {_YEAR} (?P<by>[-/.]) (?P<month>1[0-2]|0?[1-9]) (?P=by) (?P<day>{_DAY})
    (?: T(?P<time>{_CLOCK}) (?:\.[0-9]+)? (?P<utc>Z)? )? (?![\w%]|[.,:/][0-9])"""
)
def _year_first(match: Match) -> str | None:
    if say.before(match, _VERSION):
        return None
    said = f"{_MONTHS[int(match['month']) - 1]} {_days(match['day'])}{_year(match)}"
    if match["time"]:
        said += f" at {_clock(match['time'])}" + " UTC" * bool(match["utc"])
    return said


@DATES.on(
    rf"""{START} (?<![0-9][-/]) (?P<a>[0-9]{{1,2}}) (?P<by>[-/.]) (?P<b>[0-9]{{1,2}}) (?P=by)
    (?P<year>[12][0-9]{{3}} | (?<=/)[0-9]{{2}}) {_END}"""
)
def _year_last(match: Match) -> str | None:
    """3/4 is March in one country and April in the next, so its numbers are read as they stand."""
    a, b = int(match["a"]), int(match["b"])
    month, day = sorted((a, b))
    if not (1 <= month <= 12 and day <= 31) or say.before(match, _VERSION):
        return None
    if day <= 12 and a != b:
        return f"{say.cardinal(a)}, {say.cardinal(b)}{_year(match)}"
    if a == month:
        return f"{_MONTHS[month - 1]} {say.ordinal(day)}{_year(match)}"
    return f"{_the(match)}{say.ordinal(day)} of {_MONTHS[month - 1]}{_year(match)}"


@DATES.on(
    rf"{START} {_DAYS} [ ] (?:of[ ])? {_MONTH} (?:,?[ ]{_YEAR} {_END})? (?![ ]?[0-9]{{1,2}}\b)"
)
def _day_and_month(match: Match) -> str:
    days = _days(match["day"], match["last"])
    return f"{_the(match)}{days} of {_month(match)}{_year(match)}{say.last_stop(match)}"


@DATES.on(rf"{_MONTH} [ ] {_DAYS} (?:,?[ ]{_YEAR})? {_END}")
def _month_and_day(match: Match) -> str:
    return f"{_month(match)} {_days(match['day'], match['last'])}{_year(match)}"


@DATES.on(rf"{_MONTH} ,?[ ] {_YEAR} {_END}")
def _month_and_year(match: Match) -> str:
    return f"{_month(match)} {say.year(match['year'])}"


def _the(match: Match) -> str:
    return "" if say.before(match, _THE) else "the "


def _month(match: Match) -> str:
    return _BY_SHORT_NAME[match["month"][:3]]


def _days(*days: str | None) -> str:
    return " to ".join(say.ordinal(day.rstrip("stndrh")) for day in days if day)


def _year(match: Match) -> str:
    year = match["year"]
    return f", {say.year(year) if len(year) == 4 else say.pair(year)}" if year else ""


@TIMES.on(
    rf"""{START} (?<!:) (?: (?P<first>{_HOUR}) (?:[ ]?(?P<first_half>{_HALF}))? {TO} )?
    (?P<time>{_HOUR}) [ ]? (?P<half>{_HALF})"""
)
def _twelve_hours(match: Match) -> str:
    said = _clock(match["time"], match["half"]) + say.last_stop(match)
    if match["first"]:
        return f"{_clock(match['first'], match['first_half'] or '')} to {said}"
    return said


@TIMES.on(rf"{START} (?<![0-9]:) (?P<time>{_CLOCK}) (?:{TO}(?P<last>{_CLOCK}))? (?![0-9]|:[0-9])")
def _twenty_four_hours(match: Match) -> str:
    return " to ".join(_clock(time) for time in match.group("time", "last") if time)


def _clock(time: str, half: str | None = None) -> str:
    """A bare hour, or one with a `half` of the day, needs no "o'clock"."""
    hour, minute, second = [*re.split("[:.]", time), "00", "00"][:3]
    words = [say.cardinal(hour)]
    if minute != "00":
        words.append(say.pair(minute))
    elif half is None:
        words.append("o'clock" if 1 <= int(hour) <= 12 else "hundred")
    if half is None and int(hour) in (0, 24) and minute == "00":
        words = ["midnight"]
    if second != "00":
        words.append(f"and {say.cardinal(second)} second" + "s" * (second != "01"))
    if half:
        words.append(f"{half[0].upper()}M")  # apart, the "A" is taken for the article
    return " ".join(words)
