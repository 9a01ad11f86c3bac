"""Dates and times of day."""

import re

from tts_engine.text.common.numerals import START, TO
from tts_engine.text.common.tables import any_of, pairs
from tts_engine.text.english import say
from tts_engine.text.script import TAKEN, Match, Rules, before, last_stop

DATES = Rules(
    r"[0-9][-/.][0-9]{1,2}[-/.][0-9]|[0-9](?:st|nd|rd|th)? |[A-Za-z]\.? [0-9]|[0-9]-[A-Z]"
)
TIMES = Rules(r"[0-9](?:[:h][0-9]| ?[apAP]\.?[mM])")
NAMES = Rules(r"\b[ADFJMNOSTW][a-z]{2,4}\b|(?i:\b(?:mon|tue|wed|thu|fri))")

_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_BY_SHORT_NAME = {month[:3]: month for month in _MONTHS}
_SHORT_NAMES = ("Sept", *_BY_SHORT_NAME)
_MONTH = rf"""\b(?P<month>{any_of((*_MONTHS, *map(str.upper, _MONTHS)))}\b
    | {any_of((*_SHORT_NAMES, *map(str.upper, _SHORT_NAMES)))}\b\.?)"""
_WEEKDAYS = pairs("""
    Mon Monday; Tue Tuesday; Tues Tuesday; Wed Wednesday; Weds Wednesday; Thu Thursday
    Thur Thursday; Thurs Thursday; Fri Friday; Sat Saturday; Sun Sunday
""")
_FULL_NAMES = _WEEKDAYS | _BY_SHORT_NAME | {"Sept": "September"}
_SHORT_NAME = rf"\b{any_of(_FULL_NAMES)}\b"
_LISTED = re.compile(rf"{_SHORT_NAME}\.?(?:/|, |,? (?:and|or|&) )\Z")
# These are also words or people's names.
_HOMOGRAPHS = ("Mon", "Wed", "Thu", "Sat", "Sun", "Jan", "Mar", "Jun", "May")
_LEADS_TO_DAY = re.compile(
    r"(?i)\b(?:on|next|this|last|every|until|till|by|open|closed|(?:see you|is)) \Z"
)
_LEADS_TO_MONTH = re.compile(r"(?i)\b(?:in|next|last|until|since|early|mid|late|end of)[ -]\Z")
_DAY = r"(?:3[01]|[12][0-9]|0?[1-9])(?:st|nd|rd|th)?"
_DAYS = rf"(?P<day>{_DAY})(?:{TO}(?P<last>{_DAY}))?"
_YEAR = r"(?P<year>[12][0-9]{3})"
_END = r"(?![\w%]|[-.,:/][0-9])"
_THE = re.compile(r"(?i)\bthe \Z")
_VERSION = re.compile(r"(?i)\b(?:version|release|build|v\.?) \Z")

_HALF = r"[apAP](?:\.[mM]\b\.?|[mM]\b)"
_HOUR = r"(?:1[0-2]|0?[1-9])(?:[:.][0-5][0-9](?::[0-5][0-9])?)?"
# A verse, a score or a duration is written like a time of day.
_NO_TIME_BEFORE = re.compile(
    r"(?i)\b(?:verses?|psalms?|genesis|exodus|proverbs|isaiah|matthew|mark|luke|john|acts|romans"
    r"|corinthians|score|ratio|odds|won|lost|took|lasts|lasted|duration|length|pace|time of)"
    r"(?: (?:is|was|of))?:? \Z"
)
_NO_TIME_AFTER = re.compile(r" (?:min|sec|long\b|left\b|remaining\b|ratio\b)")
_CLOCK = r"(?:2[0-4]|[01]?[0-9]):[0-5][0-9](?::[0-5][0-9])?"


@DATES.on(
    rf"""{START} {_YEAR} (?P<by>[-/.]) (?P<month>1[0-2]|0?[1-9]) (?P=by) (?P<day>{_DAY})
    (?: T(?P<time>{_CLOCK}) (?:\.[0-9]+)? (?P<utc>Z)? )? (?![\w%]|[.,:/][0-9])"""
)
def _year_first(match: Match) -> str | None:
    if before(match, _VERSION):
        return None
    said = f"{_MONTHS[int(match['month']) - 1]} {_days(match['day'])}{_year(match)}"
    if match["time"]:
        said += f" at {_time_of_day(match['time'], has_24_hours=True)}" + " UTC" * bool(
            match["utc"]
        )
    return said


@DATES.on(
    rf"""{START} (?<![0-9][-/]) (?P<a>[0-9]{{1,2}}) (?P<by>[-/.]) (?P<b>[0-9]{{1,2}}) (?P=by)
    (?P<year>[12][0-9]{{3}} | (?<=/)[0-9]{{2}}) {_END}"""
)
def _year_last(match: Match) -> str | None:
    """3/4 is March in one country and April in the next, so its numbers are read as they stand."""
    a, b = int(match["a"]), int(match["b"])
    month, day = sorted((a, b))
    if not (1 <= month <= 12 and day <= 31) or before(match, _VERSION):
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
    return f"{_the(match)}{days} of {_month(match)}{_year(match)}{last_stop(match)}"


@DATES.on(rf"{START} (?P<day>{_DAY}) - {_MONTH} - (?P<year>[12][0-9]{{3}}|[0-9]{{2}}) {_END}")
def _hyphenated(match: Match) -> str:
    return f"{_the(match)}{_days(match['day'])} of {_month(match)}{_year(match)}"


@DATES.on(rf"{_MONTH} [ ] {_DAYS} (?:,?[ ]{_YEAR})? {_END}")
def _month_and_day(match: Match) -> str:
    return f"{_month(match)} {_days(match['day'], match['last'])}{_year(match)}"


@DATES.on(rf"{_MONTH} ,?[ ] {_YEAR} {_END}")
def _month_and_year(match: Match) -> str:
    return f"{_month(match)} {say.year(match['year'])}"


@NAMES.on(
    rf"(?P<first>{_SHORT_NAME}) \.? (?:{TO}|[ ](?:to|through|thru)[ ]) (?P<last>{_SHORT_NAME}) \.?"
)
def _names_in_range(match: Match) -> str:
    word = "through" if " thr" in match.group() else "to"
    return f"{_FULL_NAMES[match['first']]} {word} {_FULL_NAMES[match['last']]}{last_stop(match)}"


@NAMES.on(rf"(?P<short>{_SHORT_NAME}) (?!['’]) (?:\.|(?P<slash>/)(?={_SHORT_NAME}))?")
def _short_name(match: Match) -> str | None:
    short, rest = match["short"], match.string[match.end() :]
    if short == "May":
        return None
    if short in _HOMOGRAPHS and not match["slash"]:
        is_day = short in _WEEKDAYS
        is_listed = re.match(rf"(?:,|,? (?:and|or|&)) {_SHORT_NAME}", rest) or before(
            match, _LISTED
        )
        has_date = is_day and re.match(rf"[,:]? (?:at |the |from )?[{TAKEN}0-9]", rest)
        has_cue = before(match, _LEADS_TO_DAY if is_day else _LEADS_TO_MONTH)
        if not (is_listed or has_date or (has_cue and not re.match(" [A-Z]", rest))):
            return None
    return (
        _FULL_NAMES[short]
        + ("," if match["slash"] else last_stop(match))
        + " " * bool(match["slash"])
    )


@NAMES.on(rf"\b(?P<short>(?ai:mon|tues?|thu|thurs?|fri)|WED) (?=,?[ ]{TAKEN})")
def _weekday_in_any_case(match: Match) -> str:
    return _WEEKDAYS[match["short"].title()]


def _the(match: Match) -> str:
    return "" if before(match, _THE) else "the "


def _month(match: Match) -> str:
    return _BY_SHORT_NAME[match["month"][:3].title()]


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
    said = _clock(match["time"], match["half"]) + last_stop(match)
    if match["first"]:
        return f"{_clock(match['first'], match['first_half'] or '')} to {said}"
    return said


@TIMES.on(
    rf"""{START} (?<![0-9]:) (?P<time>{_CLOCK}) (?:{TO}(?P<last>{_CLOCK}))? (?![0-9]|:[0-9])
    (?:[ ]?(?:h|hrs|o['’]clock|[pP]\.[mM]\.|[pP][mM])(?!\w))?""",
    rf"""{START} (?P<time>(?:1[3-9]|2[0-3])h[0-5][0-9]) (?P<last>) \b""",
)
def _twenty_four_hours(match: Match) -> str:
    times = [time for time in match.group("time", "last") if time]
    if before(match, _NO_TIME_BEFORE) or _NO_TIME_AFTER.match(match.string, match.end()):
        return " to ".join(map(_as_written, times))
    # Beside an hour after noon, an earlier one is certainly in the morning.
    has_24_hours = any(int(re.split("[:h]", time)[0]) > 12 for time in times)
    return " to ".join(_time_of_day(time, has_24_hours) for time in times) + last_stop(match)


def _as_written(time: str) -> str:
    first, *others = re.split("[:h]", time)
    return " ".join([say.cardinal(first), *map(say.pair, others)])


def _time_of_day(time: str, has_24_hours: bool) -> str:
    """Few people say "fourteen hundred", so the hours after noon are said with "PM"."""
    written, rest = re.split("[:h]", time, maxsplit=1)
    hour = int(written)
    if hour % 24 == 0 and not rest.strip("0:"):
        return "midnight"
    if written == "0" or hour == 24 or (hour == 0 and ":" in rest and not has_24_hours):
        return _as_written(time)  # more likely a duration
    if 1 <= hour <= 12 and not has_24_hours:
        return _clock(time)
    return _clock(f"{hour % 12 or 12}:{rest}", "PM" if hour >= 12 else "AM")


def _clock(time: str, half: str | None = None) -> str:
    """A bare hour, or one with a `half` of the day, needs no "o'clock"."""
    hour, minute, second = [*re.split("[:.]", time), "00", "00"][:3]
    words = [say.cardinal(hour)]
    if minute != "00":
        words.append(say.pair(minute))
    elif half is None:
        words.append("o'clock")
    if half:
        words.append(f"{half[0].upper()}M")  # apart, the "A" is taken for the article
    if second != "00":
        words.append(f"and {say.cardinal(second)} second" + "s" * (second != "01"))
    return " ".join(words)
