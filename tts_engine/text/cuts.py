"""Chooses where to cut a sentence that cannot be said in one piece."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from tts_engine.text.piece import char_length
from tts_engine.text.script import Script
from tts_engine.text.sentences import CLAUSE_END

_CONJUNCTION = re.compile(r"(?= (?:and|but|or|so|because|which|while|when|although|if) )")
_SPACE = re.compile(r"(?<!\.)(?=\s)(?!(?<=\d)\s\d)")
_IN_NUMBER = re.compile(r"(?<=[\d−-])\d|(?<=\d)[ .,:'’]\d|(?<=\d[ .,:'’])\d")


def to_fit(script: Script, limit: int) -> Iterator[tuple[int, int]]:
    """The start and end of each piece."""
    end = 0
    while end < len(script.text):
        start, end = end, _find_end(script, end, limit)
        yield start, end


def _find_end(script: Script, at: int, limit: int) -> int:
    """Where the piece that starts at `at` ends: at a clause, or else at a word, or anywhere."""
    text = script.text
    fits = max(1, bisect_right(list(accumulate(map(char_length, text[at : at + limit]))), limit))
    if at + fits >= len(text):
        return len(text)
    # No scrap is cut off either end: it would sound worse than a worse cut.
    least, most = at + max(1, fits // 3), min(at + fits, len(text) - fits // 8)
    for pattern in (CLAUSE_END, _CONJUNCTION, _SPACE):
        for cut in reversed([found.end() for found in pattern.finditer(text, least, most + 1)]):
            if cut <= most and is_between_words(script, cut):
                return cut
    # An expansion goes whole into the next piece, unless it is too long for any.
    if not is_between_words(script, most):
        whole = (cut for cut in range(most, at + 1, -1) if is_between_words(script, cut))
        if cut := next(whole, 0):
            return cut - text[cut - 1].isspace()
    if (cut := text.rfind(" ", least, most + 1)) > 0 and not _IN_NUMBER.match(text, cut):
        return cut
    while most > least and (
        unicodedata.category(text[most])[0] == "M" or _IN_NUMBER.match(text, most)
    ):
        most -= 1
    return most


def is_between_words(script: Script, at: int) -> bool:
    """Whether a cut leaves no expansion, such as that of "$3.50", half said."""
    return script.reach[at - 1] > (script.reach[at - 2] if at > 1 else 0)
