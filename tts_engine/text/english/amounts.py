"""Money, percentages and measures."""

import re
from typing import NamedTuple

from tts_engine.text.english import say
from tts_engine.text.english.numbers import FRACTION, fraction
from tts_engine.text.english.say import MINUS, NUMBER, START, TO
from tts_engine.text.script import Match, Rules


class _Name(NamedTuple):
    one: str
    many: str

    def of(self, written: str) -> str:
        return self.one if written == "1" else self.many


def _name(name: str) -> _Name:
    """From "foot/feet", or from "mile* per hour" with a star for the plural's s."""
    one, _, many = name.partition("/")
    return _Name(one.replace("*", ""), many or one.replace("*", "s"))


def _table(rows: str) -> dict[str, list[_Name]]:
    """Each row has the ways to write something, a colon, and its names."""
    pairs = (row.split(":") for row in re.split("[;\n]", rows.strip()))
    return {
        sign: [_name(name.strip()) for name in names.split(",")]
        for signs, names in pairs
        for sign in signs.split()
    }


def _any_of(table: dict[str, list[_Name]]) -> str:
    return f"(?:{'|'.join(map(re.escape, sorted(table, key=len, reverse=True)))})"


_CURRENCIES = _table("""
    $: dollar*, cent*; US$ USD: US dollar*, cent*; C$ CA$ CAD: Canadian dollar*, cent*
    A$ AU$ AUD: Australian dollar*, cent*; NZ$ NZD: New Zealand dollar*, cent*
    HK$ HKD: Hong Kong dollar*, cent*; S$ SGD: Singapore dollar*, cent*; MX$ MXN: peso*, centavo*
    € EUR: euro*, cent*; £ GBP: pound*, penny/pence; ₹ INR: rupee*, paisa/paise; ¢: cent*
    ¥ JPY: yen; CN¥ CNY RMB: yuan; ₩ KRW: won; ₽ RUB: ruble*; CHF: Swiss franc*
    R$ BRL: real/reais, centavo*; ₪: shekel*; ₺: lira; ₦: naira; ₿ BTC: bitcoin
""")
_UNITS = _table("""
    %: percent; ‰: per mille; °: degree*; °C ℃: degree* Celsius; °F ℉: degree* Fahrenheit
    km: kilometer*; m: meter*; cm: centimeter*; mm: millimeter*; µm μm: micrometer*; nm: nanometer*
    mi: mile*; yd: yard*; ft: foot/feet; kg: kilogram*; g: gram*; mg: milligram*
    µg μg mcg: microgram*; lb lbs: pound*; oz: ounce*; L l: liter*; ml mL: milliliter*
    dL: deciliter*; gal: gallon*; tsp: teaspoon*; tbsp: tablespoon*; kcal: kilocalorie*
    m² m2: square meter*; km² km2: square kilometer*; ft² sqft: square foot/square feet
    m³ m3: cubic meter*; mph: mile* per hour; kph kmh: kilometer* per hour; mpg: mile* per gallon
    h hr hrs: hour*; min mins: minute*; s sec secs: second*; ms: millisecond*; ns: nanosecond*
    µs μs: microsecond*; wk wks: week*; mo: month*; yr yrs: year*
    KB kB: kilobyte*; MB: megabyte*; GB: gigabyte*; TB: terabyte*; kbps Kbps: kilobit* per second
    Mbps: megabit* per second; Gbps: gigabit* per second; px: pixel*; fps: frame* per second
    Hz: hertz; kHz: kilohertz; MHz: megahertz; GHz: gigahertz; dB: decibel*; bpm: beat* per minute
    W: watt*; kW: kilowatt*; MW: megawatt*; kWh: kilowatt hour*; V: volt*; mAh: milliamp hour*
    rpm: revolution* per minute; psi: pound* per square inch; hp: horsepower
""")
_SCALES = {"k": "thousand", "m": "million", "mn": "million", "b": "billion", "bn": "billion"}
_SCALES |= {"t": "trillion", "tn": "trillion"}

_CURRENCY = _any_of(_CURRENCIES)
_SCALE = r"(?:[ ](?:thousand|[mb]illion|trillion|lakh|crore)|(?i:[mbt]n|[kmbt]))\b"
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
    rf"""(?P<minus>{MINUS})? (?<![A-Za-z]) (?P<currency>{_CURRENCY}) [ ]? (?P<minus2>[-−])?
    (?: (?P<first>{NUMBER}) (?P<first_scale>{_SCALE})? (?:[-–—]|{TO}(?P=currency)) )?
    (?P<amount>{NUMBER}) (?P<scale>{_SCALE})? (?:[ ](?:dollars?|euros?|pounds?)\b)?
    (?:[ ](?P<code>(?=[A-Z]{{3}}\b){_CURRENCY}))? {_PER}""",
    rf"""(?P<minus>{MINUS})? {START} (?:(?P<first>{NUMBER}){TO})?
    (?P<amount>[0-9]+,[0-9]{{2}}(?=[ ]?€)|{NUMBER}) (?P<scale>{_SCALE})? [ ]?
    (?P<currency>{_CURRENCY}) (?![\w$]) {_PER}""",
)
def _money(match: Match) -> str:
    parts = match.groupdict()
    name, *coins = _CURRENCIES[parts.get("code") or match["currency"]]
    amount = re.sub(r",(?=[0-9]{2}\Z)", ".", match["amount"])
    whole, _, cents = amount.partition(".")
    if match["first"] or match["scale"]:
        said = f"{_scaled(amount, match['scale'])} {_noun(match, name, '')}"
        if match["first"]:
            said = f"{_scaled(match['first'], parts.get('first_scale'))} to {said}"
    elif coins and len(cents) in (1, 2):
        cents = cents.ljust(2, "0").lstrip("0")
        sums = [(whole.lstrip("0"), name), (cents, coins[0])]
        words = [f"{say.number(n)} {_noun(match, unit, n)}" for n, unit in sums if n]
        said = " and ".join(words) or f"zero {name.many}"
    else:
        said = f"{say.number(amount)} {_noun(match, name, amount)}"
    return "minus " * bool(match["minus"] or parts.get("minus2")) + said + _per(match)


@MEASURES.on(rf"""{START} (?P<feet>[0-9]) ['′’] [ ]? (?P<inches>1[01]|[0-9]) (?:["″”]|''|\b)""")
def _height(match: Match) -> str:
    return f"{say.cardinal(match['feet'])} foot {say.cardinal(match['inches'])}"


@MEASURES.on(
    rf"""(?P<minus>{MINUS})? {START} (?:(?P<first>{NUMBER}) %? {TO})?
    (?:{FRACTION} | (?P<amount>{NUMBER})) (?P<gap>[ -]?) (?P<unit>{_any_of(_UNITS)}|sq\.?[ ]ft)
    (?![\w'’&]) {_PER} (?:\.(?=[ ][a-z])(?<![%°CF]\.))?"""
)
def _measure(match: Match) -> str | None:
    unit, amount = match["unit"], match["amount"]
    if unit == "s" and not match["gap"] and _is_decade(match):
        return None
    if unit == "m" and not (match["gap"] or match["per"] or _SIZE.match(match.string, match.end())):
        return None  # as likely minutes or millions
    (name,) = _UNITS[re.sub("[. ]", "", unit)]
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


def _is_decade(match: Match) -> bool:
    amount = match["amount"] or ""
    return amount.endswith("0") and (len(amount) > 2 or say.before(match, _AGE))


def _scaled(amount: str, scale: str | None) -> str:
    scale = (scale or "").strip()
    return f"{say.number(amount)} {_SCALES.get(scale.lower(), scale)}".rstrip()


def _noun(match: Match, name: _Name, amount: str) -> str:
    describes = say.before(match, _ARTICLE) and _NOUN.match(match.string, match.end())
    return name.one if describes else name.of(amount)


def _per(match: Match) -> str:
    per = match["per"]
    return f" per {_UNITS[per][0].one if per in _UNITS else per}" if per else ""
