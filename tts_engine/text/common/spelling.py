"""Numbers as words, by the rules of Unicode's CLDR."""

from functools import cache, lru_cache

from unicode_rbnf import RbnfEngine


@cache
def _engine(locale: str) -> RbnfEngine:
    return RbnfEngine.for_language(locale)


@lru_cache(maxsize=4096)
def spell(number: int, locale: str, form: str = "numbering") -> str:
    """`form` names a rule set, such as "ordinal" or "cardinal-feminine"."""
    return "".join(_engine(locale).iter_format_number(number, f"spellout-{form}")).replace(
        "\xad", ""
    )
