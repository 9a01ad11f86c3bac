"""From a stretch of plain text to what a model is to say."""

import re
from collections.abc import Sequence

from tts_engine.text.piece import Reading, tidy
from tts_engine.text.plain import BREAK, TAG
from tts_engine.text.script import CONTEXT_CHARS, TAKEN, Edit, Match, Rules, Script
from tts_engine.text.sentences import STOPS
from tts_engine.text.writing_systems import scripts_of, unreadable

# The languages in which numbers are spelled out.
LANGUAGES = ("en", "de", "es", "fr", "it", "nl", "pt")

_OTHER_DIGIT = re.compile(r"[^\D0-9]")

# Square brackets have served to keep a link's text together. Angle brackets held a name or address.
_BRACKETS = Rules(r"[\[\]<>]")
# What is left over once marks have gone from between the words.
_LEFTOVERS = Rules(r"\n|\A ?[^\w ]|[ (] | [.,;:!?)]|[ ,]\Z|\W{4}")


@_BRACKETS.on(r"(?<=[^\W_]) [\[\]]+ (?=[^\W_])")
def _between_words(match: Match) -> str:
    return " "


@_BRACKETS.on(r"!?\[ | \] | (?<![\w)]) < (?=[^\W\d]) | (?<=[\w/]) > (?!\w)")
@_LEFTOVERS.on(
    rf"""\A (?:\s*+ [{STOPS},;:)}}”）」』]++ (?![0-9a-z]))+ \s*
    | [\s,]* \s \Z | \s+ (?=(?:[.!?]+|[,;:]|\)[.,;:!?]*)(?:\s|\Z)) | (?<=\() \s+"""
)
def _nothing(match: Match) -> str:
    return ""


@_LEFTOVERS.on(r"\s{2,} | \n")
def _space(match: Match) -> str:
    return " "


@_LEFTOVERS.on(rf"([^\w\s{TAKEN}{TAG}]) \1{{3,}}")
def _long_run(match: Match) -> str:
    return match[1] * 3


class Wording:
    def __init__(self, reading: Reading) -> None:
        self._verbatim = reading.verbatim
        self._books = () if reading.verbatim else _rules_for(*reading.locale)
        self._spells_numbers = reading.locale[0] in LANGUAGES
        self._context = ""

    def script(self, text: str, tags: Sequence[str]) -> Script:
        script = Script.of(text)
        if not self._verbatim:
            if self._spells_numbers:
                script = Script.of(_OTHER_DIGIT.sub(lambda digit: str(int(digit.group())), text))
            script = script.rewritten(self._books, f"{self._context}\r")
            script = script.rewritten([_BRACKETS]).rewritten([_LEFTOVERS])
        places = zip(re.finditer(TAG, script.text), tags, strict=False)
        return script.edited([Edit(*place.span(), tag) for place, tag in places])

    def move_past(self, text: str) -> None:
        """This plain text has been said. Its last words may tell how to read the next."""
        words = text.replace(BREAK, " ").replace(TAG, " ")
        self._context = tidy(f"{self._context} {words}")[-CONTEXT_CHARS:]


def warm_up() -> None:
    """Load every language's rules, which would otherwise delay the first sentence in each."""
    for language in LANGUAGES:
        Wording(Reading(language)).script("2", ())
    unreadable(scripts_of("en") or frozenset())


def _rules_for(language: str, region: str) -> Sequence[Rules]:
    # These are slow to import, and only a process that speaks has a use for them.
    if not language:
        return ()
    from tts_engine.text import english, european
    from tts_engine.text.common import cldr, separators

    if language == "en":
        return english.rules_for(region)
    if (locale := cldr.locale_name(language, region)) is None:
        return ()
    return european.rules_for(locale) if language in LANGUAGES else [separators.rules(locale)]
