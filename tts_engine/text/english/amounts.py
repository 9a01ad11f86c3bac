"""Money, percentages and measures."""

import re

from tts_engine.text.common.numerals import MINUS, NUMBER, START, TO
from tts_engine.text.common.tables import Name, any_of
from tts_engine.text.english import say
from tts_engine.text.english.numbers import FRACTION, fraction
from tts_engine.text.english.units import CURRENCIES, UNITS
from tts_engine.text.script import Match, Rules, before

_SCALES = {"k": "thousand", "m": "million", "mn": "million", "b": "billion", "bn": "billion"}
_SCALES |= {"t": "trillion", "tn": "trillion"}
_SCALES |= {"mil": "million", "mln": "million", "mm": "million", "bil": "billion", "bln": "billion"}

_CURRENCY = any_of(CURRENCIES)
_CODE = any_of(filter(str.isalpha, CURRENCIES))
_SCALE = r"""(?: [ ](?i:hundred|thousand|[mb]illion|trillion|lakhs?|crores?)
    | [ ]?(?i:[mb]il|[mb]ln|[mbt]n) | (?i:[kmbt]) | [ ]?MM | [ ][KMB](?![-&]) )\b"""
_PER = r"(?:/(?P<per>[A-Za-z]{1,12})\b)?"
# "A five-dollar bill" and "a ten-kilometer run" have no plural.
_ARTICLE = re.compile(r"\b[Aa]n? \Z")
_NOUN = re.compile(r" (?!(?:an?|and|or|to|for|in|on|of|per|at|is|was)\b)[a-z]")
_SIZE = re.compile(r" (?:tall|high|long|wide|deep|away|above|below)\b")
_AGE = re.compile(
    r"(?i)(?:['’]|\b(?:the|my|your|his|her|our|their|early|mid|late)[ -]|0s(?:,| and| or) )\Z"
)

MONEY = Rules(r"[$€£¥₹¢₩₽₪₺₦₿]|[A-Z]{3}")
MEASURES = Rules(r"[0-9½-¾⅓-⅞][ -]?[^\s0-9.,]")


@MONEY.on(
    rf"""(?P<minus>{MINUS})? (?<![A-Za-z0-9]) (?!(?<=[0-9][ ])€[ ])
    (?P<currency>{_CURRENCY}) [ ]?
    (?P<minus2>(?<![A-Z])[-−–])?
    (?: (?P<first>{NUMBER}) (?P<first_scale>{_SCALE})? (?:[-–—]|{TO}(?P=currency)) )?
    (?P<amount>{NUMBER}) (?:[.,][-–]{{1,2}}(?!\w))? (?P<scale>{_SCALE})?
    (?:[ ](?:dollars?|euros?|pounds?)\b)? (?:[ ](?P<code>{_CODE})\b)? {_PER}""",
    rf"""(?P<minus>{MINUS})? {START} (?:(?P<first>{NUMBER}){TO})?
    (?P<amount>{NUMBER}) (?:[.,][-–]{{1,2}})? (?P<scale>{_SCALE})? [ ]?
    (?P<currency>{_CURRENCY}) (?![\w$]) {_PER}""",
)
def _money(match: Match) -> str:
    parts = match.groupdict()
    names = CURRENCIES[parts.get("code") or match["currency"]]
    amount = match["amount"]
    first = match["first"]
    if match["scale"] or parts.get("first_scale") or (first and not say.value(first).cents):
        said = f"{_scaled(amount, match['scale'])} {_noun(match, names[0], '')}"
        if first:
            said = f"{_scaled(first, parts.get('first_scale'))} to {said}"
    else:
        said = " to ".join(_price(match, end, names) for end in (first, amount) if end)
    return "minus " * bool(match["minus"] or parts.get("minus2")) + said + _per(match)


@MEASURES.on(
    rf"""{START} (?:(?P<first>[0-9]{{1,3}}){TO})? (?P<count>[0-9]{{1,3}}) [ ]?(?:[x×]|times)
    (?: [ ]?/[ ]?(?P<per>[a-z]{{1,12}})\b | (?<=[x×])(?=[ ](?:an?|per|daily|weekly|monthly)\b) )"""
)
def _frequency(match: Match) -> str:
    count = match["count"]
    said = {"1": "once", "2": "twice"}.get(count, f"{say.number(count)} times")
    if match["first"]:
        said = f"{say.number(match['first'])} to {say.number(count)} times"
    return said + _per(match).replace(" per hour", " an hour").replace(" per ", " a ")


@MEASURES.on(rf"""{START} (?P<feet>[0-9]) ['′’] [ ]? (?P<inches>1[01]|[0-9]) (?:["″”]|''|\b)""")
def _height(match: Match) -> str:
    return f"{say.cardinal(match['feet'])} foot {say.cardinal(match['inches'])}"


@MEASURES.on(
    rf"""(?P<minus>{MINUS})? {START} (?:(?P<first>{NUMBER}) %? {TO})?
    (?:{FRACTION} | (?P<amount>{NUMBER})) (?P<gap>[ -]?) (?P<unit>{any_of(UNITS)}|sq\.?[ ]ft)
    (?![\w'’&]) {_PER} (?:\.(?=[ ][a-z])(?<![%°CF]\.))?"""
)
def _measure(match: Match) -> str | None:
    unit, amount = match["unit"], match["amount"]
    if unit == "s" and not match["gap"] and _is_decade(match):
        return None
    if unit == "m" and not (match["gap"] or match["per"] or _SIZE.match(match.string, match.end())):
        return None  # as likely minutes or millions
    (name,) = UNITS[re.sub("[. ]", "", unit)]
    if amount:
        noun = name.one if match["gap"] == "-" else _noun(match, name, amount)
        said = f"{say.number(amount)} {noun}"
    elif match["units"]:
        said = f"{fraction(match)} {name.many}"
    else:
        said = f"{fraction(match)} {name.one}"
    if match["first"]:
        said = f"{say.number(match['first'])} to {said}"
    return "minus " * bool(match["minus"]) + said + _per(match)


def _price(match: Match, amount: str, names: list[Name]) -> str:
    """`names` are those of the currency and, if it has one, of its hundredth."""
    value = say.value(amount)
    if not value.mark or value.cents is None or (value.cents and len(names) == 1):
        return f"{say.number(amount)} {_noun(match, names[0], amount)}"
    sums = zip((value.whole.lstrip("0"), value.cents), names, strict=False)
    words = [f"{say.number(n)} {_noun(match, name, n)}" for n, name in sums if n]
    return " and ".join(words) or f"zero {names[0].many}"


def _is_decade(match: Match) -> bool:
    amount = match["amount"] or ""
    return amount.endswith("0") and (len(amount) > 2 or before(match, _AGE))


def _scaled(amount: str, scale: str | None) -> str:
    scale = (scale or "").strip()
    return f"{say.number(amount)} {_SCALES.get(scale.lower(), scale)}".rstrip()


def _noun(match: Match, name: Name, amount: str) -> str:
    describes = before(match, _ARTICLE) and _NOUN.match(match.string, match.end())
    return name.one if describes or amount == "1" else name.many


def _per(match: Match) -> str:
    per = match["per"]
    if per in UNITS:
        return f" per {UNITS[per][0].one}"
    return f" per {'day' if per == 'd' else per}" if per else ""
