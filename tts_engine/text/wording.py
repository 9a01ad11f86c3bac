"""From a stretch of plain text to what a model is to say."""

import re
from collections.abc import Sequence

from tts_engine.text.languages import rules_for
from tts_engine.text.piece import Reading
from tts_engine.text.plain import TAG
from tts_engine.text.script import TAKEN, Edit, Match, Rules, Script
from tts_engine.text.sentences import STOPS

# What is left over once marks have gone from between the words.
_TIDYING = Rules(r"[\[\]<>\n]|\A ?[^\w ]| \W|[ ,]\Z|\W{4}")


@_TIDYING.on(rf"\A (?:\s* [{STOPS},;:)\]}}”»）」』]+ (?![0-9a-z]))+ \s* | [\s,]* \s \Z")
def _loose_ends(match: Match) -> str:
    return ""


@_TIDYING.on(r"(?<=[^\W_]) [\[\]]+ (?=[^\W_]) | [ ]?\n")
def _word_gap(match: Match) -> str:
    return " "


@_TIDYING.on(r"(?<![^ ]) [\[\]]+ [ ] | [\[\]] | (?<![\w)])<(?=[^\W\d]) | (?<=[\w/])>(?!\w)")
def _bracket(match: Match) -> str:
    return ""


@_TIDYING.on(r"[ ] (?= [.,;:!?)]+ (?:\s|\Z) ) | (?<=\()[ ]")
def _stray_space(match: Match) -> str:
    return ""


@_TIDYING.on(rf"([^\w\s{TAKEN}{TAG}]) \1{{3,}}")
def _long_run(match: Match) -> str:
    return match[1] * 3


class Wording:
    def __init__(self, reading: Reading) -> None:
        self._passes = [] if reading.verbatim else [rules_for(*reading.locale), [_TIDYING]]

    def script(self, text: str, tags: Sequence[str]) -> Script:
        script = Script.of(text)
        for books in self._passes:
            script = script.rewritten(books)
        places = zip(re.finditer(TAG, script.text), tags, strict=False)
        return script.edited([Edit(*place.span(), tag) for place, tag in places])
