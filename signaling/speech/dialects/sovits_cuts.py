"""GPT-SoVITS's ways to cut a text into fragments, each of which is followed by a pause."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

Method = Literal["cut0", "cut1", "cut2", "cut3", "cut4", "cut5"]

_CLAUSES_EACH = 4  # for cut1
_CHARS_EACH = 50  # for cut2
_MIN_CHARS = 5

# GPT-SoVITS cuts inside most of these, which changes what is said.
_UNCUT = "|".join(
    (
        r"\b(?:Mrs?|Ms|Dr|Prof|e\.g|i\.e)\.",
        r"\d[.,:](?=\d)",
        r"[A-Za-z]\.(?=[a-z])",
        r"https?://[!-~]*[\w/]",
        r"<[^<>\s]{1,64}>",
    )
)


def _marks(pattern: str) -> re.Pattern[str]:
    """Closing quotes and brackets stay with the mark before them."""
    return re.compile(rf"""(?P<uncut>{_UNCUT})|(?:{pattern})+["'”’」』）)\]*_]*""")


_CLAUSE_END = _marks("[，。？！,.?!~:：—…]")
_MARKS = {
    "cut1": _CLAUSE_END,
    "cut2": _CLAUSE_END,
    "cut3": _marks("。"),
    "cut4": _marks(r"(?<!\d)\.(?!\d)"),
    "cut5": _marks("[,.;?!、，。？！；：…]"),
}


def cut(text: str, method: Method) -> list[str]:
    """The fragments join up to the text. Only a text that has no words gives one without any."""
    line_ends = (found.end() for found in re.finditer(r"\n+", text))
    starts = [0]
    for start, end in pairwise(sorted({0, *_ends(text, method), *line_ends, len(text)})):
        # What is too short waits for more, and what has no words stays with the words before it.
        if _has_words(text[start:end]) and _stands_alone(text[starts[-1] : start]):
            starts.append(start)
    if len(starts) > 1 and not _stands_alone(text[starts[-1] :]):
        starts.pop()
    return [text[start:end] for start, end in pairwise([*starts, len(text)])]


def _ends(text: str, method: Method) -> list[int]:
    if method == "cut0":
        return []
    length = len(text.rstrip())
    marks = _MARKS[method].finditer(text)
    ends = [mark.end() for mark in marks if not mark["uncut"] and mark.end() < length]
    if method == "cut1":  # the last fragment takes the clauses that are left over
        return ends[_CLAUSES_EACH - 1 : max(0, len(ends) - _CLAUSES_EACH + 1) : _CLAUSES_EACH]
    if method == "cut2":
        return [end for end in _spaced(ends) if length - end >= _CHARS_EACH]
    return ends


def _spaced(ends: list[int]) -> Iterator[int]:
    last = 0
    for end in ends:
        if end - last > _CHARS_EACH:
            yield (last := end)


def _has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def _stands_alone(text: str) -> bool:
    return len(text.strip("\n")) >= _MIN_CHARS and _has_words(text)
