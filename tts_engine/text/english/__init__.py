"""English as people say it."""

from tts_engine.text.english import addresses, amounts, calendar, codes, numbers, symbols, words

# What one takes, the later ones do not see.
RULES = (
    addresses.RULES,
    calendar.DATES,
    calendar.TIMES,
    amounts.MONEY,
    codes.RULES,
    amounts.MEASURES,
    numbers.RULES,
    words.RULES,
    symbols.RULES,
)
