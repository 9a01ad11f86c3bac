"""From a stretch of plain text to what a model is to say."""

import re
from collections.abc import Sequence

from tts_engine.text.piece import Reading
from tts_engine.text.plain import TAG
from tts_engine.text.script import TAKEN, Edit, Match, Rules, Script
from tts_engine.text.sentences import STOPS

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
        self._passes = (
            () if reading.verbatim else (_rules_for(*reading.locale), [_BRACKETS], [_LEFTOVERS])
        )

    def script(self, text: str, tags: Sequence[str]) -> Script:
        script = Script.of(text)
        for books in self._passes:
            script = script.rewritten(books)
        places = zip(re.finditer(TAG, script.text), tags, strict=False)
        return script.edited([Edit(*place.span(), tag) for place, tag in places])


def warm_up() -> None:
    """Load every language's rules, which would otherwise delay the first sentence in each."""
    from tts_engine.text.lone_numbers import LANGUAGES

    for language in ("en", *LANGUAGES):
        Wording(Reading(language)).script("2", ())


def _rules_for(language: str, region: str) -> Sequence[Rules]:
    # These take a tenth of a second to import, and only a process that speaks has a use for them.
    if not language:
        return ()
    from tts_engine.text import english, lone_numbers

    return english.RULES if language == "en" else lone_numbers.rules_for(language, region)
