"""Ordinals, the numbers that no other rule has taken, and the symbols around them."""

import re

from tts_engine.text.common.numerals import (
    END,
    EXPONENT,
    MINUS,
    NUMBER,
    START,
    TO,
    exponent,
    is_grouped,
)
from tts_engine.text.common.tables import any_of, either, pairs
from tts_engine.text.european.language import FRACTION, Language, text_before
from tts_engine.text.script import TAKEN, Match, Rules, before, last_stop

_SAME_AS = {"*": "×", "x": "×", "-": "−", "~": "≈", "<=": "≤", ">=": "≥", "/": "÷"}
# After one of these, a degree sign stands for the "º" of an ordinal.
_ARTICLE = re.compile(r"(?i)\b(?:(?:(?:d[ae]|ne|su|[aei])l|[dna]?o|piso|piano|andar) |\w*l['’])\Z")
# So does one before these.
_RANKED = ("piano", "posto", "piso", "lugar", "andar", "aniversario", "anniversario", "aniversário")


def ordinals(language: Language) -> Rules:
    rules = Rules("[0-9]")
    table = language.table
    forms = pairs(table.ordinals)
    number = rf"{START} (?<![0-9]:) (?<!−) (?P<number>[1-9][0-9]{{0,2}})"

    if forms:
        ending = any_of([*forms, "°"] if "º" in forms else forms)

        @rules.on(rf"{number} \.? (?P<ending>{ending}) (?!\w|[ ][CF]\b)")
        def with_ending(match: Match) -> str | None:
            noun = language.noun_after(match)
            is_signed = re.search(r"(?<!\S)[-–]\Z", text_before(match))
            is_ranked = before(match, _ARTICLE) or (noun and int(match["number"]) <= 10)
            is_ranked = is_ranked or noun in _RANKED
            if is_signed or (match["ending"] == "°" and not is_ranked):
                return None
            form = forms[match["ending"].replace("°", "º")]
            if noun and f"{form}-adjective" in forms.values():
                form += "-adjective"  # Spanish has "primer piso"
            return language.cardinal(match["number"], form)

    if dotted_form := table.dotted_form:

        @rules.on(rf"{number} \. (?![\w.])")
        def with_dot(match: Match) -> str | None:
            form = dotted_form(text_before(match), match.string[match.end() :])
            return form and language.cardinal(match["number"], form) + last_stop(match)

    return rules


def cardinals(language: Language) -> Rules:
    """After these, no digit is left."""
    rules = Rules("[0-9¼-¾⅓-⅞]")
    table, marks = language.table, language.speller.marks
    year_cue = re.compile(rf"(?i)\b{either(table.year_cues)} \Z")

    def say(match: Match, written: str) -> str:
        is_counted = language.cues.is_counted(match.string, match.end())
        if re.fullmatch("1[1-9][0-9]{2}", written) and not is_counted:
            may_be_year = written[1] == "9" and not language.noun_after(match)
            if before(match, year_cue) or (may_be_year and not language.cues.is_total(match)):
                return language.year(written)
        noun = "" if language.is_label(match) else language.noun_after(match)
        said = language.number(language.value(written), noun, text_before(match))
        return language.before_noun(said) if is_counted and noun else said

    @rules.on(rf"(?P<minus>{MINUS})? {START} {FRACTION}")
    def fraction(match: Match) -> str:
        return language.minus(match["minus"]) + language.fraction(match)

    @rules.on(rf"{START} (?P<number>[1-9][0-9]{{0,3}}) -? (?P<suffix>{either(table.suffixes)}) \b")
    def compound(match: Match) -> str:
        return re.sub(r"eins\Z", "ein", language.year(match["number"])) + match["suffix"]

    @rules.on(rf"(?:{START}|(?<=\b[vV])) [0-9]{{1,5}} (?:\.[0-9]{{1,5}}){{2,}} {END}")
    def version(match: Match) -> str | None:
        if is_grouped(match.group()):
            return None
        parts = (language.number(language.value(part)) for part in match.group().split("."))
        return f" {marks['.']} ".join(parts)

    @rules.on(
        rf"""(?P<minus>{MINUS})? {START} (?<![0-9][-–:]) (?P<first>{NUMBER}) (?P<by>{TO}|:)
        (?P<last>{NUMBER}) (?![0-9]|[-–.,:][0-9]|[ ]?=)"""
    )
    def range_(match: Match) -> str:
        first, last = (language.value(end) for end in match.group("first", "last"))
        falls = (len(first.whole), first.whole) > (len(last.whole), last.whole)
        is_score = match["by"] == ":" or (falls and len(first.whole) < 4 and not match["minus"])
        word = table.against if is_score else table.to
        start = say(match, match["first"]) if len(first.whole) == 4 else language.number(first)
        return f"{language.minus(match['minus'])}{start} {word} {say(match, match['last'])}"

    @rules.on(
        rf"""(?P<minus>{MINUS})? (?P<number> (?:(?<![\w.{TAKEN}])|(?=[0-9])) {NUMBER} )
        (?:[eE](?P<power>[-+]?[0-9]{{1,3}})\b)?"""
    )
    def number(match: Match) -> str:
        said = language.minus(match["minus"]) + say(match, match["number"])
        if power := match["power"]:
            times, to_the = language.symbols["×"], language.symbols["^"]
            sign = language.minus(power.rstrip("+0123456789"))
            said += f" {times} {language.cardinal(10)} {to_the} {sign}"
            said += language.cardinal(power.lstrip("+-"))
        return said

    return rules


def symbols(language: Language) -> Rules:
    """These come last, when every number has been taken."""
    rules = Rules(f"{TAKEN}|&")
    words, marks = language.symbols, language.speller.marks
    short = {way.lower(): said for way, said in words.items() if len(way) > 1}

    @rules.on(
        rf"(?<={TAKEN}) [ ]? (?P<symbol>[<>]=|[*x×÷+−=<>≤≥^≈]) [ ]? (?={TAKEN})",
        rf"(?<={TAKEN}) [ ]? (?P<symbol>[-/]) [ ]? (?={TAKEN}+[ ]?=)",
    )
    def between(match: Match) -> str:
        return f" {words[_SAME_AS.get(match['symbol'], match['symbol'])]} "

    @rules.on(
        rf"(?P<symbol>[<>]=|[+=<>≤≥≈~±\#§]) (?=[ ]?{TAKEN})",
        rf"(?<={TAKEN}) (?P<symbol>\+)",
        rf"(?<=[\w{TAKEN}][ ]) (?P<symbol>&) (?=[ ])",
    )
    def beside(match: Match) -> str:
        return words[_SAME_AS.get(match["symbol"], match["symbol"])]

    @rules.on(rf"(?<={TAKEN}) {EXPONENT}")
    def power(match: Match) -> str:
        said = language.cardinal(exponent(match["exponent"]))
        return f"{words['^']} {language.minus(match['sign'])}{said}"

    @rules.on(rf"(?<={TAKEN}) [ ]?%")
    def percent(match: Match) -> str:
        return marks["%"]

    @rules.on(rf"(?<={TAKEN}) [/.] (?={TAKEN})")
    def mark(match: Match) -> str:
        return marks[match.group()]

    @rules.on(rf"(?<={TAKEN}) [-–] (?={TAKEN})")
    def dash(match: Match) -> str:
        """Between dates or times, it makes a range. Shorter numbers it only keeps apart."""
        is_long = before(match, re.compile(rf"{TAKEN}{{5}}\Z"))
        return language.table.to if is_long else ", "

    @rules.on(r"(?<=[^\W\d_]) / (?=[^\W\d_]{3})")
    def per(match: Match) -> str | None:
        return language.table.per if before(match, re.compile(rf"{TAKEN} ?[^\W\d_]+\Z")) else None

    @rules.on(rf"(?<![\w.]) (?i:{any_of(short)}) (?=:?[ ]?{TAKEN})")
    def abbreviation(match: Match) -> str | None:
        return short.get(match.group().lower())

    return rules
