"""Symbols that stand for a word. They come last, when every number has been taken."""

import re

from tts_engine.text.common.numerals import EXPONENT, exponent
from tts_engine.text.english import say
from tts_engine.text.script import TAKEN, Match, Rules, before

RULES = Rules(rf"[*×÷+=<>≤≥≠≈±→^&@#_~%§°²³⁰¹⁴-⁹]|{TAKEN} ?[-−/x.]")

_BETWEEN = {"*": "times", "×": "times", "÷": "divided by", "+": "plus", "−": "minus", "→": "to"}
_BETWEEN |= {"=": "equals", "==": "equals", "!=": "is not equal to", "≠": "is not equal to"}
_BETWEEN |= {"<": "is less than", ">": "is greater than", "^": "to the power of", "->": "to"}
_BETWEEN |= dict.fromkeys(["<=", "≤"], "is less than or equal to")
_BETWEEN |= dict.fromkeys([">=", "≥"], "is greater than or equal to")
_BETWEEN |= {"**": "to the power of", "≈": "is about", "&": "and", "&&": "and", "@": "at"}
_BEFORE_NUMBER = {"#": "number", "~": "about", "≈": "about", "<": "less than", ">": "more than"}
_BEFORE_NUMBER |= {
    "≤": "at most",
    "≥": "at least",
    "±": "plus or minus",
    "+": "plus",
    "§": "section",
}
_AFTER_NUMBER = {"+": "plus", "%": "percent", "°": "degrees", "²": "squared", "³": "cubed"}
_AFTER_NUMBER |= {"x": "times", "×": "times"}
_BETWEEN_NUMBERS = {"/": "slash", " / ": " divided by ", ".": "point", "x": "by", " x ": " times "}
_BETWEEN_NUMBERS |= {"-": "minus", " - ": " minus "}

_NUMBER_IS = re.compile(r"(?i)\bnumber(?: is)?:? \Z")
_OPERAND = rf"[\w)\]{TAKEN}]"
_SIGN = r"(?:[=!<>]=|\*\*|&&|->|[*×÷+−=≠<>≤≥^≈&@→])"


@RULES.on(r"(?<=\b[A-G])\#(?!\w) | (?<=\b[Cg])\+\+")
def _language(match: Match) -> str:
    return "sharp" if match.group() == "#" else "plus plus"


@RULES.on(rf"(?<={TAKEN}) (?:[/.x]|[ ][/x][ ]|(?:-|[ ]-[ ])(?={TAKEN}+[ ]?=)) (?={TAKEN})")
def _between_numbers(match: Match) -> str:
    return _BETWEEN_NUMBERS[match.group()]


@RULES.on(
    rf"(?<={_OPERAND}[ ]) {_SIGN} (?=[ ][\w(\[{TAKEN}])",
    rf"(?<={_OPERAND}) (?![<>][A-Za-z]{{2}}) {_SIGN} (?=[\w({TAKEN}])",
)
def _between(match: Match) -> str:
    return _BETWEEN[match.group()]


@RULES.on(rf"(?<={TAKEN}) (?![²³](?![⁰¹²³⁴-⁹])) {EXPONENT}")
def _power(match: Match) -> str:
    minus = "minus " * bool(match["sign"])
    return f"to the power of {minus}{say.cardinal(exponent(match['exponent']))}"


@RULES.on(rf"[{''.join(_BEFORE_NUMBER)}] (?=[ ]?{TAKEN})")
def _before_number(match: Match) -> str:
    if match.group() == "#" and before(match, _NUMBER_IS):
        return ""
    return _BEFORE_NUMBER[match.group()]


@RULES.on(rf"(?<={TAKEN}) [{''.join(_AFTER_NUMBER)}] (?![a-z]) | (?<=\b[a-z])[²³] | (?<=\b[A-D])\+")
def _after_number(match: Match) -> str:
    return _AFTER_NUMBER[match.group()]


@RULES.on(rf"(?<={_OPERAND}) _ (?={_OPERAND}) | (?<!\S) [@\#] (?=[^\W\d_])")
def _in_name(match: Match) -> str:
    return {"_": "underscore", "@": "at", "#": "hashtag"}[match.group()]
