"""Abbreviations that are not said as they are written."""

import re

from tts_engine.text.script import TAKEN, Match, Rules, before, last_stop

RULES = Rules(r"\.(?:\w|,? \S)|etc\.|\bvs\b|\bw/|\bM[rs]|\bDr\b|\b(?:Ave|Rd|Blvd|St|[JS]r)\.|A\b|/")

_TITLES = {"Mr": "Mister", "Mrs": "Missus", "Ms": "Miz", "Dr": "Doctor", "Prof": "Professor"}
_TITLES |= {"St": "Saint", "Mt": "Mount", "Gen": "General", "Capt": "Captain", "Sgt": "Sergeant"}
_TITLES |= {"Lt": "Lieutenant", "Rev": "Reverend", "Gov": "Governor", "Sen": "Senator"}
_STREETS = {"St": "Street", "Dr": "Drive", "Ave": "Avenue", "Rd": "Road", "Blvd": "Boulevard"}
_BEFORE_NUMBERS = {"no": "number", "fig": "figure", "vol": "volume", "ch": "chapter", "p": "page"}
_BEFORE_NUMBERS |= {"pp": "pages", "ext": "extension", "apt": "apartment"}
_ANYWHERE = {"e.g.": "for example", "i.e.": "that is", "etc.": "et cetera", "vs.": "versus"}
_ANYWHERE |= {"vs": "versus", "approx.": "approximately", "dept.": "department", "jr.": "Junior"}
_ANYWHERE |= {"w/o": "without", "w/": "with"}
_PERIODS = {word: word for word in ("minute", "hour", "day", "night", "week", "month", "year")}
_PERIODS |= {"min": "minute", "hr": "hour", "wk": "week", "mo": "month", "yr": "year"}
_PERIODS |= {"person": "person"}

_COUNT = re.compile(rf"(?:{TAKEN}(?: [a-z]+){{0,2}}|\b(?:once|twice|times))\Z")
# A house number or an ordinal, or a name that is not merely the sentence's first word.
_STREET_NAME = re.compile(rf"(?:{TAKEN}|\S [A-Z][a-z]+) \Z")
_HOUSE = re.compile(rf"{TAKEN}(?: [A-Z][a-z]+){{1,3}} \Z")


@RULES.on(rf"\b(?P<short>{'|'.join(_STREETS)})\b\.?")
def _street(match: Match) -> str | None:
    before_name = re.match(" [A-Z]", match.string[match.end() :])
    if not before(match, _HOUSE if before_name else _STREET_NAME):
        return None
    return _STREETS[match["short"]] + last_stop(match)


@RULES.on(
    rf"\b(?: (?P<short>{'|'.join(_TITLES)})\. | (?P<bare>Mrs?|Ms|Dr) ) (?=[ ][A-Z]|[ ]and[ ]M)"
)
def _title(match: Match) -> str:
    return _TITLES[match["short"] or match["bare"]]


@RULES.on(rf"(?<![\w.]) (?P<short>(?i:{'|'.join(_BEFORE_NUMBERS)}))\. (?=[ ]?{TAKEN})")
def _before_number(match: Match) -> str | None:
    return None if match["short"] == "no" else _BEFORE_NUMBERS.get(match["short"].lower())


@RULES.on(
    rf"(?:(?<={TAKEN})|(?<=[a-z][ ])) A (?=[ ][a-z{TAKEN}])",
    r"(?<![\w'’-]) A (?=[ ](?:as[ ]in|for|like)[ ]A)",
)
def _letter_a(match: Match) -> str:
    """As in "seat 12A is free". Without a pause, it is taken for the article."""
    return "A,"


@RULES.on(rf"(?<![\w-]) A (?={TAKEN})")
def _letter_a_before_number(match: Match) -> str:
    return "A-"


@RULES.on(rf"(?<=[a-z{TAKEN}]) / (?P<per>{'|'.join(_PERIODS)}) \b")
def _per(match: Match) -> str | None:
    return f"per {_PERIODS[match['per']]}" if before(match, _COUNT) else None


@RULES.on(rf"(?<![\w./]) (?ai:{'|'.join(map(re.escape, _ANYWHERE))}) (?!\w)")
def _anywhere(match: Match) -> str | None:
    return None if match.group() == "VS" else _ANYWHERE[match.group().lower()] + last_stop(match)
