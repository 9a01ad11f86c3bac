"""Money, percentages and measures."""

from tts_engine.text.common.numerals import MINUS, NUMBER, START, TO, Number
from tts_engine.text.common.tables import Name, any_of, pairs
from tts_engine.text.european.language import FRACTION, Language, text_before
from tts_engine.text.script import Match, Rules, last_stop

_SCALES = {"k": 3, "K": 3, "M": 6, "bn": 9, "B": 9}
_PER = r"(?:[ ]?/[ ]?(?P<per>[^\W\d_]{1,12}[²³]?)(?!\w))?"
# "12,-" is a price with no cents.
_NO_CENTS = r"(?:[.,][-–—]{1,2}(?![0-9]))?"


class _Scales:
    """Thousands, millions and billions, as in "2,5 Mio. €"."""

    def __init__(self, language: Language) -> None:
        self._language = language
        self._powers = {word: power for power, name in language.scales.items() for word in name}
        short = {word: int(power) for word, power in pairs(language.table.scales).items()}
        self._powers |= _SCALES | short
        self.pattern = rf"[ ]?{any_of(self._powers)}(?![^\W\d_]|['’])"
        # The words for a thousand need no help.
        self.abbreviation = rf"[ ]?{any_of(w for w in short if short[w] > 3 or w.istitle())}\b"

    def is_thousands(self, scale: str) -> bool:
        return self._powers[scale.strip(" .")] == 3

    def count(self, written: str, scale: str | None, name: Name | None, before: str) -> str:
        language = self._language
        number = language.value(written)
        power = self._powers[scale.strip(" .")] if scale else 0
        if power == 3:
            decimals = number.decimals.ljust(3, "0")
            whole = (number.whole + decimals[:3]).lstrip("0") or "0"
            number = Number(whole, number.mark if decimals[3:] else "", decimals[3:])
        elif power:
            said = language.count(number, language.scales[power], before)
            return language.join(said, name.many) if name else said
        return language.count(number, name, before) if name else language.number(number)


def money(language: Language) -> Rules:
    rules = Rules("[0-9]")
    table, scales = language.table, _Scales(language)
    currency = any_of(language.currencies)
    sign = any_of(way for way in language.currencies if way.isupper() or not way.isalpha())
    scale = rf"{scales.pattern}\.?"
    code = rf"(?:[ ](?P<code>(?=[A-Z]{{3}}\b){sign}))?"

    @rules.on(
        rf"(?P<minus>{MINUS})? {START} (?P<amount>[0-9]+) (?P<sign>[€$]) (?P<cents>[0-9]{{2}})\b",
        rf"""(?P<minus>{MINUS})? (?<!\w) (?!(?<=[0-9][ ])(?:{sign})[ ]) (?P<sign>{sign}) [ ]?
        (?P<minus2>(?<![A-Z])[-−–])?
        (?: (?P<first>{NUMBER}) (?P<first_scale>{scale})? (?:[-–—]|{TO}(?P=sign)[ ]?) )?
        (?P<amount>{NUMBER}) {_NO_CENTS} (?P<scale>{scale})? {code} {_PER}""",
        rf"""(?P<minus>{MINUS})? {START} (?:(?P<first>{NUMBER}) (?:[ ]?[€$£])? {TO})?
        (?P<amount>{NUMBER}) {_NO_CENTS}
        (?P<scale>{scale} | [ ]?[kKM](?=[A-Z]{{3}}))? (?(scale)(?:[ ]d[ei](?=[ ])|[ ]d['’])?) [ ]?
        (?P<sign>{currency}) (?![\w$]|-\w) {code} {_PER}""",
        # A sign between two numbers that the first has not claimed.
        rf"(?P<minus>{MINUS})? (?<!\w) (?P<sign>{sign}) [ ] (?P<amount>{NUMBER}) {_NO_CENTS}",
    )
    def amount(match: Match) -> str:
        parts, before = match.groupdict(), text_before(match)
        name, *coins = language.currencies[parts.get("code") or match["sign"]]
        number = language.value(match["amount"])
        if cents := parts.get("cents"):
            number = Number(number.whole, ",", cents)
        if parts.get("scale") or not (number.cents == "" or (coins and number.cents)):
            said = scales.count(match["amount"], parts.get("scale"), name, before)
        else:
            said = price(number, [name, *coins], before)
        if first := parts.get("first"):
            # In "5-10k", the first number is in thousands too.
            in_thousands = parts["scale"] and scales.is_thousands(parts["scale"])
            first_scale = parts.get("first_scale") or (parts["scale"] if in_thousands else None)
            if not first_scale and language.value(first).cents and coins and not parts["scale"]:
                start = price(language.value(first), [name, *coins], before)
            else:
                start = scales.count(first, first_scale, None, before)
            said = f"{start} {table.to} {said}"
        minus = language.minus(match["minus"] or parts.get("minus2"))
        return minus + said + _per(language, parts.get("per")) + last_stop(match)

    def price(number: Number, names: list[Name], before: str) -> str:
        sums = zip((number.whole.lstrip("0"), number.cents), names, strict=False)
        words = [language.count(Number(n), name, before) for n, name in sums if n]
        return f" {table.with_cents} ".join(words) or language.count(Number("0"), names[0])

    return rules


def measures(language: Language) -> Rules:
    rules = Rules(r"[0-9¼-¾⅓-⅞] ?[^\s0-9.,]")
    table, scales = language.table, _Scales(language)
    times = Name.parse(table.times)
    unit = any_of(language.units)
    range_ = rf"(?P<minus>{MINUS})? {START} (?:(?P<first>{NUMBER}) (?:[ ]?%)? {TO})?"

    @rules.on(
        rf"""{range_} (?:{FRACTION} | (?P<amount>{NUMBER})) [ ]? (?P<unit>{unit}|°[ ][CF])
        (?![\w'’&]|-\w) {_PER} (?:(?<=[a-z])\.(?=[ ][a-z]|,))?""",
        rf"{range_} (?P<amount>[0-9]{{1,3}}) [ ]? (?P<unit>[x×]) (?!\w|[ ][0-9]) {_PER}",
    )
    def measure(match: Match) -> str:
        written = match["unit"].replace(" ", "")
        name = language.units.get(written, times)
        if not match["amount"]:
            said = f"{language.fraction(match)} {name.many if match['units'] else name.one}"
        elif written in "%‰" and name.one.islower():
            # "Por ciento" is no noun to agree with, as the German "Prozent" is.
            said = f"{language.number(language.value(match['amount']))} {name.one}"
        else:
            said = language.count(language.value(match["amount"]), name, text_before(match))
        if match["first"]:
            said = f"{language.number(language.value(match['first']))} {table.to} {said}"
        return language.minus(match["minus"]) + said + _per(language, match["per"])

    @rules.on(
        rf"""(?P<minus>{MINUS})? {START} (?P<amount>{NUMBER})
        (?P<scale>{scales.abbreviation}\.? | [kM]\b)"""
    )
    def scaled(match: Match) -> str:
        said = scales.count(match["amount"], match["scale"], None, text_before(match))
        return language.minus(match["minus"]) + said + last_stop(match)

    return rules


def _per(language: Language, per: str | None) -> str:
    if not per:
        return ""
    return f" {language.table.per} {language.units[per].one if per in language.units else per}"
