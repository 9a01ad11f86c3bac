"""What kind of answer the voice has asked for, or the caller has announced."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from media_server.turns.meaning.lexicon import (
    QUESTION_MARKS,
    Lexicon,
    Terms,
    sentences_of,
    words_of,
)

# A request is often followed by a sentence such as "Take your time."
_LAST_SENTENCES = 2
# Fewer digits than this are a count or a time, and no part of a phone number or a code.
_NUMBER_DIGITS = 3


class Topic(Enum):
    ANYTHING = auto()
    YES_OR_NO = auto()
    AMOUNT = auto()
    PHONE = auto()
    CARD = auto()
    # Any other number or code.
    NUMBER = auto()
    SPELLING = auto()
    EMAIL = auto()
    ADDRESS = auto()


@dataclass(frozen=True)
class Expectation:
    topic: Topic = Topic.ANYTHING
    # How many digits were asked for, if that was said.
    digits: int | None = None

    @property
    def is_number(self) -> bool:
        return self.topic in (Topic.PHONE, Topic.CARD, Topic.NUMBER)

    @property
    def is_dictation(self) -> bool:
        return self.topic not in (Topic.ANYTHING, Topic.YES_OR_NO, Topic.AMOUNT)


def asked_for(said: str, lexicon: Lexicon) -> Expectation:
    """`said` is what the caller has heard of the voice since their last turn."""
    for sentence in reversed(sentences_of(said)[-_LAST_SENTENCES:]):
        words, is_question = words_of(sentence), sentence.endswith(QUESTION_MARKS)
        is_open = is_question and lexicon.question_words.count_in(words)
        if is_question and not is_open and lexicon.confirmations.count_in(words):
            return Expectation(Topic.YES_OR_NO)
        reads_back = _count_numerals(sentence) >= _NUMBER_DIGITS or "@" in sentence
        asks = is_question or lexicon.requests.count_in(words)
        if asks and not reads_back and not lexicon.not_requests.count_in(words):
            if digits := _digits_asked_for(words, lexicon):
                return Expectation(Topic.NUMBER, digits)
            if topics := [topic for topic, terms in _topics(lexicon) if terms.count_in(words)]:
                return Expectation(topics[0])
        if is_open:
            return Expectation()
    return Expectation(
        Topic.YES_OR_NO if said.rstrip().endswith(QUESTION_MARKS) else Topic.ANYTHING
    )


def announced(words: Sequence[str], lexicon: Lexicon) -> Expectation | None:
    """What the caller is dictating unasked, as after "my address is" or "call me at 415"."""
    for topic, terms in _topics(lexicon):
        if topic is Topic.AMOUNT or not (rest := terms.after(words)):
            continue
        is_stated = bool(lexicon.copulas.count_in(rest[:3]))
        digits = _count_numerals("".join(rest[:5]))
        match topic:
            case Topic.SPELLING:
                is_dictated = True
            case Topic.EMAIL:  # and not "my e-mail is not getting through"
                is_dictated = is_stated and (len(rest) <= 3 or "at" in rest)
            case Topic.ADDRESS:
                is_dictated = bool(digits or lexicon.streets.count_in(rest))
            case _:  # "number 2" is a choice, and "call me at 5" a time
                is_dictated = is_stated or digits >= _NUMBER_DIGITS
        if is_dictated:
            return Expectation(topic)
    return None


def _count_numerals(text: str) -> int:
    return sum(map(str.isdecimal, text))


def _topics(lexicon: Lexicon) -> list[tuple[Topic, Terms]]:
    """The more specific come first, as "e-mail address" does before "address"."""
    return [
        (Topic.AMOUNT, lexicon.amount),
        (Topic.EMAIL, lexicon.email),
        (Topic.SPELLING, lexicon.spelling),
        (Topic.CARD, lexicon.card),
        (Topic.PHONE, lexicon.phone),
        (Topic.ADDRESS, lexicon.address),
        (Topic.NUMBER, lexicon.number),
    ]


def _digits_asked_for(words: Sequence[str], lexicon: Lexicon) -> int | None:
    """As in "the six-digit code", or "les quatre derniers chiffres"."""
    for at, word in enumerate(words):
        if word in lexicon.digit_nouns:
            for count in reversed(words[max(0, at - 2) : at]):
                if count.isdecimal():
                    return int(count)
                if count in lexicon.counts:
                    return lexicon.counts.index(count) + 1
    return None
