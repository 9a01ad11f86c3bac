"""Times of day, and durations that are written like them."""

import re
from functools import partial

from tts_engine.text.common.numerals import START, TO, Number
from tts_engine.text.common.tables import either
from tts_engine.text.european.language import Language
from tts_engine.text.script import Match, Rules, before, last_stop

HOUR = r"(?:2[0-4]|[01]?[0-9])"
MINUTE = r"[0-5][0-9]"


def times(language: Language) -> Rules:
    rules = Rules("[0-9]")
    table, say = language.table, partial(_say, language)
    suffix = rf"[ ]?{either(table.time_suffixes)}(?![\w/'’])"
    cue = re.compile(rf"(?i)\b{either(table.time_cues)} \Z")
    # In German, "am" is a word.
    half = r"[ ]?(?:[aApP]\.[ ]?[mM]\b\.?|[AP]M\b|pm\b" + r"|am\b" * bool(table.day_periods) + ")"
    between = rf"(?:[:.]|[ ]?{table.hour_letter}[ ]?)"
    time = rf"{HOUR}(?:{between}{MINUTE}(?::{MINUTE})?(?![0-9]))?"

    @rules.on(
        rf"""{START} (?<![-−]) (?<![0-9][/:])
        (?: (?P<first>{time}) (?P<first_half>{half})? (?P<first_suffix>{suffix})? {TO} )?
        (?P<time>{time}) (?![0-9]|[.,:][0-9])
        (?: (?P<half>{half}) | (?P<suffix>{suffix}) | (?P<utc>Z\b) )?"""
    )
    def time_of_day(match: Match) -> str | None:
        written, first = match["time"], match["first"]
        word = (match["suffix"] or "").strip()
        is_counted = language.cues.is_counted(match.string, match.end())
        if match["half"]:
            is_time = True
        elif written.isdigit() and not (first or word) and table.feminine:
            # An hour is feminine even with no noun, as in "a la una".
            is_whole = not (
                is_counted or re.match(r"\.?[\w°%/-]|\S?[ ][0-9]", match.string[match.end() :])
            )
            return say(written, None, is_bare=True) if is_whole and before(match, cue) else None
        elif written.isdigit():
            # Alone, "2 h" is a measure, and is said in the same words.
            is_time = bool(first and word and (match["first_suffix"] or not first.isdigit()))
        elif "." in written:
            # "1.50 h" is an hour and a half.
            is_time = word in table.clock[0].split() or (before(match, cue) and not is_counted)
        else:
            is_time = not is_counted
        if not is_time:
            return None
        said = say(written, match["half"]) + " UTC" * bool(match["utc"]) + last_stop(match)
        if first:
            return f"{say(first, match['first_half'], is_bare=first.isdigit())} {table.to} {said}"
        return said

    @rules.on(rf"{START} (?P<large>[0-9]{{1,2}}) : (?P<small>{MINUTE}) [ ]? (?P<unit>[^\W\d_]+)")
    def duration(match: Match) -> str | None:
        for large, small in (("h", "min"), ("min", "s")):
            name = language.units[large]
            if language.units.get(match["unit"]) == name or match["unit"] in name:
                said = language.count(_number(match["large"]), name)
                if match["small"] == "00":
                    return said
                rest = language.count(_number(match["small"]), language.units[small])
                return f"{said} {table.plus} {rest}"
        return None

    return rules


def _say(language: Language, written: str, half: str | None, is_bare: bool = False) -> str:
    table = language.table
    hour, minute, second = [*map(int, re.findall("[0-9]+", written)), 0, 0][:3]
    period = ""
    if half and 1 <= hour <= 12:
        full = hour % 12 + 12 * ("p" in half.lower())
        if table.day_periods:
            period = " " + table.day_periods[0 if 0 < full < 12 else 1 if 12 <= full < 20 else 2]
        else:
            hour = full
    hours = language.noun(_number(hour), language.units["h"])
    words = {
        "hour": language.number(_number(hour), hours),
        "hours": hours,
        "minute": language.cardinal(minute),
        "padded": language.number(Number(f"{minute:02}")),
    }
    if minute:
        said = table.clock[1].format(**words)
    elif period or is_bare:
        said = words["hour"]
    else:
        said = (hour == 1 and table.one_oclock) or table.clock[0].format(**words)
    if second:
        said += f" {table.plus} {language.count(_number(second), language.units['s'])}"
    return said + period


def _number(value: int | str) -> Number:
    return Number(str(int(value)))
