"""Finds the terms of a pronunciation lexicon in text, of which there may be more to come."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from typing import NamedTuple

# Each term, with the respelling that is said in its place.
Pronunciations = tuple[tuple[str, str], ...]

# Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese put no spaces between words, and Korean
# puts none before a particle.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\uff66-\uff9f"
    "\U00020000-\U0003ffff]"
)
# A space in a term stands for up to this much white space, which bounds the wait for its next word.
_MAX_SPACES = 8
# What makes a word or a number longer, though it starts with a mark: "don|'t", "3|.50". A
# possessive and the like do not.
_CARRIES_ON = re.compile(r"(?i)(?<=[^\W_])['’](?!(?:s|d|ll|re|ve)\b)[a-zà-ÿ]|(?<=\d)[.,:]\d")
_MAY_CARRY_ON = re.compile(r"(?i)(?:(?<=[^\W_])['’][a-z]{0,2}|(?<=\d)[.,:])\Z")
# The same, seen from the other side: "we'|re", "3.|50".
_MID_WORD = re.compile(r"(?<=[^\W_]['’])[a-z]|(?<=\d[.,:])\d")
_CONTRACTIONS = frozenset({"s", "d", "ll", "re", "ve", "t", "m"})


class Occurrence(NamedTuple):
    start: int
    end: int
    # None while more text could still make it another term, or none.
    respelling: str | None


class Lexicon:
    """Terms match whole words, in any case. One in capitals, such as "US", matches only those."""

    def __init__(self, pronunciations: Pronunciations = ()) -> None:
        # The terms that differ only in case share a key.
        self._entries: dict[str, dict[str, str]] = {}
        for term, respelling in pronunciations:
            if term := _canonical(term):
                self._entries.setdefault(_folded(term), {})[term] = respelling
        self._keys = sorted(self._entries)

    def find(
        self, text: str, starts: range, end: int, settled: bool, stalled: bool
    ) -> Occurrence | None:
        """The first term that starts at one of `starts`, and of several there the longest.

        The text is read up to `end`. If it is `settled`, no term runs on beyond that. Once it
        has `stalled`, a last mark is taken to end the sentence, and not to start ".NET" or ".50".
        """
        for start in starts if self._keys else ():
            is_word_start = not (start and are_joined(text[start - 1], text[start]))
            if is_word_start and (found := self._match(text, start, end, settled, stalled)):
                return found
        return None

    def _match(
        self, text: str, start: int, end: int, settled: bool, stalled: bool
    ) -> Occurrence | None:
        undecided = Occurrence(start, end, None)
        key, spaces, longest = "", 0, None
        for at in range(start + 1, end + 1):
            spaces = spaces + 1 if text[at - 1].isspace() else 0
            key += _folded(text[at - 1]) if not spaces else " " * (spaces == 1)
            if spaces > _MAX_SPACES or not self._has_key_from(key):
                return longest
            if (respelling := self._respelling(key, text, start, at)) is None:
                continue
            may_carry_on = not stalled and _MAY_CARRY_ON.match(text, at, end)
            if not settled and (may_carry_on or (at == end and _is_letter(text[at - 1]))):
                return undecided
            if at == end or _ends_word(text, at, end):
                longest = Occurrence(start, at, respelling)
        is_over = settled or (stalled and not any(map(str.isalnum, key)))
        return undecided if not is_over and self._has_key_from(key, longer=True) else longest

    def _has_key_from(self, prefix: str, *, longer: bool = False) -> bool:
        index = (bisect_right if longer else bisect_left)(self._keys, prefix)
        return index < len(self._keys) and self._keys[index].startswith(prefix)

    def _respelling(self, key: str, text: str, start: int, end: int) -> str | None:
        if (entries := self._entries.get(key)) is None:
            return None
        if _MID_WORD.match(text, start) and (key in _CONTRACTIONS or key[0].isdigit()):
            return None
        in_any_case = (respelling for term, respelling in entries.items() if not term.isupper())
        return entries.get(_canonical(text[start:end])) or next(in_any_case, None)


def used_in(text: str, pronunciations: Pronunciations) -> Pronunciations:
    """Leaves out the terms that cannot change how this text is said."""
    folded = _folded(_canonical(text))
    return tuple(each for each in pronunciations if _folded(_canonical(each[0])) in folded)


def are_joined(left: str, right: str) -> bool:
    """Whether two characters side by side are read as parts of one word."""
    if unicodedata.category(right)[0] == "M":
        return _is_letter(left)
    return _is_letter(left) and right.isalnum() and not _UNSPACED.search(left + right)


def _ends_word(text: str, at: int, end: int) -> bool:
    return not (are_joined(text[at - 1], text[at]) or _CARRIES_ON.match(text, at, end))


def _is_letter(char: str) -> bool:
    """Digits count, and so do the accents and vowel signs that combine with a letter."""
    return char.isalnum() or unicodedata.category(char)[0] == "M"


def _canonical(text: str) -> str:
    return unicodedata.normalize("NFD", " ".join(text.split())).replace("’", "'")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFD", text.casefold()).replace("’", "'")
