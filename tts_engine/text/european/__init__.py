"""Dutch, French, German, Italian, Portuguese and Spanish: one set of rules, with a table each."""

from collections.abc import Sequence
from functools import cache

from tts_engine.text.common import addresses, codes
from tts_engine.text.european import amounts, calendar, clock, de, es, fr, it, nl, numbers, pt
from tts_engine.text.european.language import Language
from tts_engine.text.script import Rules

_TABLES = {
    "de": de.TABLE,
    "es": es.TABLE,
    "fr": fr.TABLE,
    "it": it.TABLE,
    "nl": nl.TABLE,
    "pt": pt.TABLE,
}


@cache
def rules_for(locale: str) -> Sequence[Rules]:
    """The rules for one of CLDR's locales, such as "de_CH"."""
    language = Language(_TABLES[locale[:2]], locale)
    # What one takes, the later ones do not see.
    books = (
        addresses.rules(language.speller, language.cardinal),
        codes.unmistakable(language.speller),
        calendar.weekdays(language),
        calendar.dates(language),
        clock.times(language),
        amounts.money(language),
        numbers.ordinals(language),
        codes.by_context(language.speller, language.cues, language.table.postcode),
        amounts.measures(language),
        numbers.cardinals(language),
        numbers.symbols(language),
    )
    return [book.corrected(language.correct) for book in books]
