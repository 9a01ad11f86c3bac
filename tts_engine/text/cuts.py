"""Chooses where to cut a sentence that cannot be said in one piece, or that cannot wait."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from tts_engine.text.piece import char_length, speech_length
from tts_engine.text.script import Script
from tts_engine.text.sentences import CLAUSE_END, open_aside

# By `speech_length`, the least that is worth starting on: about a second and a half, in which the
# rest can arrive. Text with no punctuation must be much longer, since its cut will be heard.
_MIN_CLAUSE = 24
_MIN_UNPUNCTUATED = 120

_CONJUNCTION = re.compile(r"(?= (?:and|but|or|so|because|which|while|when|although|if) )")
_SPACE = re.compile(r"(?<!\.)(?=\s)(?!(?<=\d)\s\d)")
_IN_NUMBER = re.compile(r"(?<=[\d−-])\d|(?<=\d)[ .,:'’]\d|(?<=\d[ .,:'’])\d")
_BETWEEN_PLAIN_WORDS = re.compile(r"(?<=[^\s\d.]{2})(?= [^\s\d]{2})")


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


def early(text: str, stalled: bool) -> int:
    """Where a sentence that is still arriving may be cut for a waiting listener; 0 if nowhere."""
    # Before a number, a comma may be that of "May 5, 2025".
    for clause in reversed(list(CLAUSE_END.finditer(text + " " * stalled))):
        cut = clause.end()
        after_digit = text[clause.start() - 1 : clause.start()].isdigit()
        in_number = after_digit and not text[cut:].lstrip()[:1].isalpha()
        if not in_number and not open_aside(text, cut):
            if speech_length(text[:cut]) >= _MIN_CLAUSE:
                return cut
            break
    if len(text) >= _MIN_UNPUNCTUATED:
        for pattern in (_CONJUNCTION, _BETWEEN_PLAIN_WORDS):
            if cuts := list(pattern.finditer(text, _MIN_UNPUNCTUATED // 2)):
                return cuts[-1].end()
    return 0
