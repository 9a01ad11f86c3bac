"""Dates and weekdays."""

import re

from tts_engine.text.common.numerals import START, TO
from tts_engine.text.common.tables import any_of, either, pairs
from tts_engine.text.european.clock import HOUR, MINUTE
from tts_engine.text.european.language import Language, text_before
from tts_engine.text.script import Match, Rules, before, last_stop

_DAY = r"(?:3[01]|[12][0-9]|0?[1-9])"
_MONTH = r"(?:1[0-2]|0?[1-9])"
_YEAR = r"[12][0-9]{3}"
_START = rf"{START}(?<![0-9][-/:])"
_END = r"(?![\w%]|[-.,:/][0-9])"
_DAY_ENDING = r"(?:\.?[º°]|er|ᵉʳ|ste|de|e|\.)"
_PRICE = re.compile(r" [0-9'’]++(?:\.[0-9]{2}|\.[-–])?+(?![:-]|\.[0-9]|\. [A-Z][a-zä]{2}| Uhr)")
_VERSION = re.compile(r"(?i)\b(?:versi\w+|versão|v\.?) \Z")


def _months(language: Language) -> dict[str, int]:
    """The number of each month, by its names in lower case and without a full stop."""
    forms = language.locale.months["format"]
    months = {
        name.lower().rstrip("."): number
        for width in ("abbreviated", "wide")
        for number, name in forms[width].items()
    }
    return months | {name.lower(): int(n) for name, n in pairs(language.table.months).items()}


def _month_pattern(language: Language) -> str:
    wide = [name.lower() for name in language.locale.months["format"]["wide"].values()]
    short = _months(language).keys() - set(wide)
    return rf"(?i:{any_of(wide)}\b|{any_of(short)}\b\.?)"


def weekdays(language: Language) -> Rules:
    """Most abbreviations are words too, so each needs a date, a time or another day beside it."""
    rules = Rules(r"\w")
    table, forms = language.table, language.locale.days["format"]
    days = {short.rstrip("."): forms["wide"][day] for day, short in forms["abbreviated"].items()}
    days |= {short.title(): name for short, name in days.items()}
    day = rf"\b{any_of(days)}\b(?!['’])"
    word = rf"(?:,|/|[ ](?:{table.to}|{table.plus}|&|au|al|t/m))[ ]?"
    has_date = re.compile(
        rf""",?[ ](?:\w{{2,3}}[ ])?(?: {_DAY}{_DAY_ENDING}?[ ](?:de[ ])?{_month_pattern(language)}
        | {_DAY}[./-]{_MONTH}[./-] | {_DAY}/{_MONTH}\b | {_YEAR}- | {HOUR}[:hu]{MINUTE}
        | {HOUR}(?:{TO}{HOUR})?[ ]?{either(table.time_suffixes)}\b ) | {word}{day}""",
        re.VERBOSE,
    )
    listed = re.compile(rf"{day}\.?{word}\Z")
    cue = re.compile(rf"(?i)\b{either(table.date_cues)} \Z")
    homograph = re.compile(f"(?i){either(table.homographs)}")

    @rules.on(rf"(?P<first>{day}) \.? {TO} (?P<last>{day}) \.?")
    def range_(match: Match) -> str:
        return f"{days[match['first']]} {table.to} {days[match['last']]}{last_stop(match)}"

    @rules.on(rf"(?P<day>{day}) (?!-\w) (?P<stop>\.)?")
    def weekday(match: Match) -> str | None:
        rest = match.string[match.end() :]
        if match.group() in language.currencies and _PRICE.match(rest):
            return None  # "Fr." is also the Swiss franc
        is_word = homograph.fullmatch(match["day"])
        is_clear = (
            has_date.match(match.string, match.end())
            or before(match, listed)
            or (match["stop"] and re.match(",| [a-zà]", rest))
            or (before(match, cue) and (not is_word or table.dotted_form))
            or (not is_word and re.match(rf",? {_DAY}\b", rest))
        )
        return days[match["day"]] + last_stop(match) if is_clear else None

    return rules


def dates(language: Language) -> Rules:
    rules = Rules("[0-9]")
    table, link = language.table, language.table.date_link
    months, month_name = _months(language), _month_pattern(language)
    wide = language.locale.months["format"]["wide"]
    cue = re.compile(rf"(?i)\b{either(table.date_cues)} \Z")
    # Where the month may come first, "3/4/2025" does not tell which it is.
    is_day_first = (
        language.locale.date_formats["short"].pattern[0] == "d"
        and language.locale.territory != "US"
    )

    def say(match: Match, days: list[str], month: int, year: str | None) -> str:
        words = [f" {table.to} ".join(say_day(match, int(day)) for day in days), wide[month]]
        return link.join([*words, language.year(year)] if year else words)

    def say_day(match: Match, day: int) -> str:
        if table.dotted_form:
            form = table.dotted_form(text_before(match), f" {wide[1]}")
            return language.cardinal(day, form or "ordinal-r")
        return table.first_day if day == 1 and table.first_day else language.cardinal(day)

    @rules.on(
        rf"""{_START} (?P<year>{_YEAR}) (?P<by>[-/.]) (?P<month>{_MONTH}) (?P=by) (?P<day>{_DAY})
        (?:(?P<time>T)(?=[0-9]{{2}}:)|{_END})"""
    )
    def year_first(match: Match) -> str | None:
        if before(match, _VERSION):
            return None
        said = say(match, [match["day"]], int(match["month"]), match["year"])
        return said + ", " * bool(match["time"])

    @rules.on(
        rf"""{_START} (?:(?P<first>{_DAY})\.[-–])? (?P<a>{_DAY}) (?P<by>[-/]|\.[ ]?) (?P<b>{_DAY})
        (?P=by) (?P<year>{_YEAR}|(?<![ ])[0-9]{{2}}) (?:{_END}|(?=-{_DAY}[./]))""",
        rf"(?<=\0-) (?P<a>{_DAY}) (?P<by>[/.]) (?P<b>{_DAY}) (?P=by) (?P<year>{_YEAR}) {_END}",
    )
    def year_last(match: Match) -> str | None:
        a, b, year = int(match["a"]), int(match["b"]), match["year"]
        is_padded = len(match["a"] + match["b"]) == 4 and match["by"] == "."
        is_clear = len(year) == 4 or match["by"] == "/" or is_padded or before(match, cue)
        if min(a, b) > 12 or not is_clear or before(match, _VERSION):
            return None
        if max(a, b) <= 12 and a != b and not is_day_first:
            return f"{language.cardinal(a)}, {language.cardinal(b)}, {language.year(year)}"
        day, month = (a, b) if b <= 12 else (b, a)
        first = match.groupdict().get("first")
        return say(match, [first, str(day)] if first else [str(day)], month, year)

    @rules.on(
        rf"""{_START} (?P<day>{_DAY}) (?: / (?P<month>{_MONTH}) {_END} (?![ ]d[eiu]s?\b)
        | \. (?P<dotted>{_MONTH}) \. (?!\w) )"""
    )
    def no_year(match: Match) -> str | None:
        if match["dotted"]:
            # At the end of a sentence, "3.5." may be a decimal number.
            is_date = table.dotted_form and (before(match, cue) or not last_stop(match))
        else:
            is_date = before(match, cue) and (is_day_first or int(match["day"]) > 12)
        if not is_date or match.group() == "24/7" or before(match, _VERSION):
            return None
        month = int(match["month"] or match["dotted"])
        return say(match, [match["day"]], month, None) + last_stop(match)

    @rules.on(
        rf"""{_START} (?:(?P<first>{_DAY}){_DAY_ENDING}?{TO})? (?P<day>{_DAY}) {_DAY_ENDING}?
        (?:[ ]de[ ]|[ /-]|(?<=\.)) (?P<month>{month_name})
        (?: (?:[ ]del?[ ]|,?[ ]|[/-]) (?P<year>{_YEAR}) {_END} (?!{language.cues.counted}) )?"""
    )
    def named_month(match: Match) -> str | None:
        month = months.get(match["month"].lower().rstrip("."))
        days = [day for day in match.group("first", "day") if day]
        return say(match, days, month, match["year"]) + last_stop(match) if month else None

    @rules.on(rf"\b (?P<month>{month_name}) (?:[ ]del?)? [ ] (?P<year>{_YEAR}) {_END}")
    def month_and_year(match: Match) -> str | None:
        month = months.get(match["month"].lower().rstrip("."))
        return f"{wide[month]}{link}{language.year(match['year'])}" if month else None

    return rules
