"""What the rules need to know of a language, and how text is matched against that."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

# A numeral keeps its marks, as in "415-555" or "3:30". Any other hyphen parts two words.
_WORD = re.compile(r"\d+(?:[.,:/-]\d+)*|[^\W\d_]+(?:'[^\W\d_]+)*")
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|(?<=[。！？؟])(?=.)")
QUESTION_MARKS = ("?", "？", "؟")


def words_of(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).lower().replace("’", "'"))


def sentences_of(text: str) -> list[str]:
    return _SENTENCE_BREAK.split(text.strip())


class Terms:
    """Words and phrases, listed with commas. A `*` stands for any part of a word."""

    def __init__(self, listed: str = "") -> None:
        self._terms = [" ".join(term.split()) for term in listed.split(",") if term.strip()]

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        terms = sorted(self._terms, key=len, reverse=True)
        options = "|".join(re.escape(term).replace(r"\*", r"\S*") for term in terms) or "(?!)"
        return re.compile(rf"(?<!\S)(?:{options})(?!\S)")

    def __contains__(self, phrase: str) -> bool:
        return self._pattern.fullmatch(phrase) is not None

    def count_in(self, words: Sequence[str]) -> int:
        return len(self._pattern.findall(" ".join(words)))

    def start(self, words: Sequence[str]) -> bool:
        return self._pattern.match(" ".join(words)) is not None

    def end(self, words: Sequence[str]) -> bool:
        return any(" ".join(words[start:]) in self for start in range(-5, 0))

    def after(self, words: Sequence[str]) -> list[str]:
        """The words that follow the last of these terms. Empty if there is none."""
        _, *parts = self._pattern.split(" ".join(words))
        return parts[-1].split() if parts else []

    def without(self, words: Sequence[str]) -> list[str]:
        return self._pattern.sub("", " ".join(words)).split()


_NONE = Terms()


@dataclass(frozen=True)
class Lexicon:
    """With its defaults it stands for a language of which nothing is known."""

    # No sentence ends with one of these: articles, conjunctions, fillers, "I would like".
    dangling: Terms = _NONE
    # Few do, other than a question such as "Where is it from?" or a short "Yes, it is."
    strandable: Terms = _NONE
    # These often end a sentence, and as often do not.
    ambiguous: Terms = _NONE
    # Whole endings that look like one of the three above, and are none.
    closing: Terms = _NONE
    # The caller asks for time.
    stalling: Terms = _NONE
    # On their own, these more often start a turn than make one.
    openers: Terms = _NONE
    yes: Terms = _NONE
    no: Terms = _NONE
    question_words: Terms = _NONE
    # "Is", as in "my address is".
    copulas: Terms = _NONE

    # Words for one digit, what a transcriber writes for them by mistake, and words for two.
    digits: Terms = _NONE
    misheard_digits: Terms = _NONE
    tens: Terms = _NONE
    # The usual lengths of a whole phone number.
    phone_digits: tuple[int, ...] = (10, 11)
    # "As in", between a letter and a word that starts with it.
    spelling_links: Terms = _NONE
    streets: Terms = _NONE

    # These make a statement ask for something, and a question ask for no more than yes or no.
    requests: Terms = _NONE
    confirmations: Terms = _NONE
    # A sentence with one of these asks for no dictation, whatever else it mentions.
    not_requests: Terms = _NONE
    # What a question may ask for. `number` is one of no known length, or a code.
    phone: Terms = _NONE
    card: Terms = _NONE
    number: Terms = _NONE
    spelling: Terms = _NONE
    email: Terms = _NONE
    address: Terms = _NONE
    amount: Terms = _NONE
    # "Digits", as in "the last four digits".
    digit_nouns: Terms = _NONE
    # The numbers from one up, for such a count.
    counts: tuple[str, ...] = ()
