"""Looks for listed phrases in a transcript, however it has spelled and spaced them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

# Chinese and Japanese have no spaces, so each character counts as a word.
_WORD = re.compile(r"[\u2e80-\u9fff]|[^\s\u2e80-\u9fff]+")
_DRAWN_OUT = re.compile(r"(.)\1+")
# A transcript of a second's speech that has more is a model repeating itself.
_MAX_WORDS = 24


class Phrases:
    """Case, punctuation, spaces and doubled letters do not count: "Mm-hmm!" is "mhm"."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self._phrases = {"".join(_words(phrase)) for phrase in phrases}

    def occur_in(self, text: str) -> bool:
        words = _words(text)
        return any(any(self._ends(words, start)) for start in range(len(words)))

    def make_up(self, text: str) -> bool:
        """Whether the text is one or more of them, and nothing else."""
        words, reached = _words(text), {0}
        for start in range(len(words)):
            if start in reached:
                reached.update(self._ends(words, start))
        return bool(words) and len(words) in reached

    def _ends(self, words: list[str], start: int) -> Iterator[int]:
        ends = range(start + 1, len(words) + 1)
        return (end for end in ends if "".join(words[start:end]) in self._phrases)


def _words(text: str) -> list[str]:
    folded = unicodedata.normalize("NFKC", text[: 20 * _MAX_WORDS]).casefold()
    spaced = "".join(char if unicodedata.category(char)[0] in "LMN" else " " for char in folded)
    return [_DRAWN_OUT.sub(r"\1", word) for word in _WORD.findall(spaced)[:_MAX_WORDS]]
