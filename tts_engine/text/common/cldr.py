"""Locales, and the names of currencies, from Unicode's CLDR."""

from functools import cache

from babel import Locale, localedata
from babel.core import get_global
from babel.numbers import get_currency_name

from tts_engine.text.common.tables import Name

# Before a number, these codes are more often words or names, as in "TOP 10".
_WORDS = frozenset(
    ("ALL", "AMD", "BAM", "BOB", "CUP", "GEL", "MAD", "MOP", "PHP", "SOS", "TOP", "TRY")
)


@cache
def _locale_names() -> frozenset[str]:
    return frozenset(localedata.locale_identifiers())


def locale_name(language: str, region: str) -> str | None:
    """CLDR's nearest locale. There are only so many of these, so they are safe keys for a cache."""
    return next((n for n in (f"{language}_{region}", language) if n in _locale_names()), None)


def decimal_mark(locale: str) -> str:
    return str(Locale.parse(locale).number_symbols["latn"]["decimal"])


@cache
def currency_codes() -> frozenset[str]:
    """The ISO 4217 codes of the currencies that are in use."""
    used = (row for rows in get_global("territory_currencies").values() for row in rows)
    return frozenset(code for code, _, end, tender in used if tender and not end) - _WORDS


def currency_name(code: str, locale: str) -> Name:
    return Name(get_currency_name(code, 1, locale), get_currency_name(code, 5, locale))
