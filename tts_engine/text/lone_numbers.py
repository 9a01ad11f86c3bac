"""Outside English, spells out only a number that has one reading whatever its sentence.

Where gender, case or a counter word decides, the model has a better chance than a rule.
"""

from collections.abc import Sequence
from functools import cache

from tts_engine.text.script import Match, Rules
from tts_engine.text.spelling import spell

_GENDERS = ("cardinal-masculine", "cardinal-feminine")
# The word for the decimal comma, and the forms that must agree with a number's plain one.
LANGUAGES = {
    "de": ("Komma", (*_GENDERS, "numbering-year")),
    "es": ("coma", _GENDERS),
    "fr": ("virgule", _GENDERS),
    "it": ("virgola", _GENDERS),
    "nl": ("komma", ("numbering-year",)),
    "pt": ("vírgula", _GENDERS),
}
_REGIONAL = ("de_CH", "fr_BE", "fr_CH", "pt_PT")
# Not part of a date, time, price, ordinal, code or telephone number, or of one written in groups.
_LONE_NUMBER = r"""
    (?<![^\s(\["“„«¿¡]) (?<![\d$€£)]\s)
    (?P<whole>0|[1-9][0-9]{0,3}) (?:,(?P<decimals>[0-9]{1,2}))?
    (?= \s(?![\d$€£%°]) | [,;:!?)\]"”“»](?!\d) | \.?\s*\W?\Z )
"""


def rules_for(language: str, region: str) -> Sequence[Rules]:
    if language not in LANGUAGES:
        return ()
    locale = f"{language}_{region}"
    return [_rules(locale if locale in _REGIONAL else language)]


@cache
def _rules(locale: str) -> Rules:
    comma, forms = LANGUAGES[locale[:2]]
    rules = Rules("[0-9]")

    @rules.on(_LONE_NUMBER)
    def number(match: Match) -> str | None:
        whole = int(match["whole"])
        said = spell(whole, locale)
        if match["decimals"]:
            return " ".join([said, comma, *(spell(int(d), locale) for d in match["decimals"])])
        may_be_ordinal = (
            locale[:2] == "de" and whole < 100 and match.string[match.end() :][:1] == "."
        )
        if whole == 1 or may_be_ordinal or any(spell(whole, locale, f) != said for f in forms):
            return None
        return said

    return rules
