"""English as people say it."""

import re
from collections.abc import Sequence

from tts_engine.text.common import addresses
from tts_engine.text.english import amounts, calendar, codes, numbers, say, symbols, words
from tts_engine.text.script import Rules

# What one takes, the later ones do not see.
_AMERICAN = (
    addresses.rules(say.SPELLER, say.cardinal),
    codes.UNMISTAKABLE,
    calendar.DATES,
    calendar.TIMES,
    calendar.NAMES,
    amounts.MONEY,
    codes.VERSIONS,
    codes.BY_CONTEXT,
    amounts.MEASURES,
    numbers.RULES,
    words.RULES,
    symbols.RULES,
)

_UNDER_100 = r"(?:one|t[wh][oeir]|ten|f[oi][uvfr]|six|seven|eigh|nin|eleven)[a-z-]*+"
_BEFORE_TENS = re.compile(
    rf"(?<=hundred) (?={_UNDER_100})"
    rf"|(?:(?<=thousand)|(?<=illion)) (?={_UNDER_100}(?! (?:hundred|thousand|[a-z]+illion)))"
)
_BRITISH = [book.corrected(lambda said: _BEFORE_TENS.sub(" and ", said)) for book in _AMERICAN]


def rules_for(region: str) -> Sequence[Rules]:
    """Most regions say "one hundred and five"."""
    return _AMERICAN if region in ("", "US", "CA", "PH", "PR") else _BRITISH
