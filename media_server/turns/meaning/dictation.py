"""Whether a number, a spelling or an address that ends the words so far is complete."""

import re
from collections.abc import Sequence

from media_server.turns.meaning.expectation import Expectation, Topic
from media_server.turns.meaning.lexicon import QUESTION_MARKS, Lexicon, Terms
from media_server.turns.meaning.waits import Ending

_CARD_DIGITS = (15, 16, 19)
# A sum, a share, a time or a date.
_QUANTITY = re.compile(r"(?:[$€£¥]\s?[\d.,]+|\d\s?[$€£¥%]|\d:\d\d|\d/\d+)\W*$")
_YEAR_OR_ROUND = re.compile(r"(?:19|20)\d\d|[1-9]\d*00|\d{1,3}(?:[.,]000)+")
_DECIMAL = re.compile(r"\d+[.,]\d\d?")
# Such as "p.m." or "U.S."
_ABBREVIATION = re.compile(r"(?<![\w.])[^\W\d]\.[^\W\d]\.?$")
_CAPITALS = re.compile(r"\b[A-Z\d]*[A-Z][A-Z\d]*\W*$")
_ALPHABET = Terms(
    """alpha, alfa, bravo, charlie, delta, echo, foxtrot, golf, hotel, india, juliet, juliett, kilo,
    lima, mike, november, oscar, papa, quebec, romeo, sierra, tango, uniform, victor, whiskey,
    whisky, x ray, yankee, zulu"""
)
_DOMAINS = Terms(
    "com, org, net, edu, gov, io, info, eu, uk, ca, au, de, ch, es, mx, fr, br, pt, nl"
)
_WHOLE_EMAIL = re.compile(r"(?:@|\bat\b).*\w\.(?!co\b)[a-z]{2,}\W*$", re.IGNORECASE)
_PART_OF_EMAIL = re.compile(r"@\s?[\w.-]*$")
# American, British and Dutch, and the rest of Europe's with the town after it.
_POSTCODE = re.compile(
    r"\w\W+(?:\d{5}(?:-\d{3,4})?|[A-Z]{1,2}\d\w? ?\d[A-Z]{2}|\d{4} ?[A-Z]{2}|\d{5},? [^\W\d]+)\W*$"
)


def dictation_ending(
    text: str, words: Sequence[str], expected: Expectation, lexicon: Lexicon
) -> Ending | None:
    """None if the words do not end in dictation."""
    if _WHOLE_EMAIL.search(text) or (expected.topic is Topic.EMAIL and words[-1] in _DOMAINS):
        return Ending.DICTATED
    if expected.topic is Topic.ADDRESS and _POSTCODE.search(text):
        return Ending.DICTATED
    if _PART_OF_EMAIL.search(text) or _is_spelling(text, words, expected, lexicon):
        return Ending.UNFINISHED
    if expected.is_dictation and not (expected.is_number or declines(text, words, lexicon)):
        return Ending.FRAGMENT if expected.topic is Topic.SPELLING else Ending.UNFINISHED
    if run := _number_at_end(words, lexicon):
        return _number_ending(text, run, len(run) == len(words), expected, lexicon)
    if 2 * sum(_is_number(word, lexicon) for word in words) > len(words):
        return Ending.FRAGMENT  # the last of several digits was misheard
    has_house_number = any(word.isdecimal() for word in words[-4:])
    return Ending.UNCLEAR if has_house_number and lexicon.streets.end(words) else None


def declines(text: str, words: Sequence[str], lexicon: Lexicon) -> bool:
    """Whether the caller says no, or asks something back, in place of what was asked for."""
    return lexicon.no.start(words) or text.endswith(QUESTION_MARKS)


def _is_spelling(text: str, words: Sequence[str], expected: Expectation, lexicon: Lexicon) -> bool:
    if _ABBREVIATION.search(text) and not expected.is_dictation:
        return False
    if expected.is_dictation and (_CAPITALS.search(text) or _ALPHABET.end(words)):
        return True
    last = words[-2:]
    # One of each is no spelling, as in "a hotel".
    if len(last) == 2 and (all(map(_is_letter, last)) or all(word in _ALPHABET for word in last)):
        return True
    if lexicon.closing.end(words):
        return False
    return any(  # "B as in boy"
        _is_letter(words[at])
        and words[-1].startswith(words[at])
        and " ".join(words[at + 1 : -1]) in lexicon.spelling_links
        for at in (-3, -4)
        if len(words) >= -at
    )


def _is_letter(word: str) -> bool:
    return len(word) == 1 and word.islower()


def _is_number(word: str, lexicon: Lexicon) -> bool:
    return word[0].isdecimal() or word in lexicon.digits or word in lexicon.tens


def _number_at_end(words: Sequence[str], lexicon: Lexicon) -> Sequence[str]:
    start = len(words)
    while start and (
        _is_number(words[start - 1], lexicon) or words[start - 1] in lexicon.misheard_digits
    ):
        start -= 1
    sure = [at for at in range(start, len(words)) if _is_number(words[at], lexicon)]
    if not sure:
        return ()
    if start == 0:
        return words
    # Within a sentence, "a table for two" and "I'll have one too" have one digit each.
    return words[sure[0] :] if len(sure) > 1 or sure[0] == len(words) - 1 else ()


def _number_ending(
    text: str, run: Sequence[str], is_alone: bool, expected: Expectation, lexicon: Lexicon
) -> Ending | None:
    digits = _count_digits(run, lexicon)
    if expected.digits:
        return Ending.DICTATED if digits >= expected.digits else Ending.UNFINISHED
    if expected.topic is Topic.CARD:
        return Ending.DICTATED if digits in _CARD_DIGITS else Ending.UNFINISHED
    if digits in (*lexicon.phone_digits, 16):
        return Ending.DICTATED
    if not is_alone and tuple(run) == lexicon.counts[:1]:
        return None  # "I don't have one"
    if expected.is_number:
        return Ending.UNFINISHED
    groups = [group for word in run for group in re.split("[.,:/-]", word)]
    if len(groups) > 2 and not _QUANTITY.search(text) and not _YEAR_OR_ROUND.fullmatch(run[-1]):
        return Ending.UNFINISHED
    if expected.topic is Topic.AMOUNT:
        return Ending.ANSWER if is_alone else None
    if is_alone:  # with no question to go by, even "4:15" may be how a phone number starts
        return Ending.UNFINISHED if digits > 2 or len(run) > 1 else Ending.FRAGMENT
    if _QUANTITY.search(text) or _YEAR_OR_ROUND.fullmatch(run[-1]) or _DECIMAL.fullmatch(run[-1]):
        return None
    if digits <= 2:
        return None
    # Whisper seldom puts a full stop after digits that are being dictated.
    return Ending.UNFINISHED if digits > 4 or text[-1].isdecimal() else Ending.UNCLEAR


def _count_digits(run: Sequence[str], lexicon: Lexicon) -> int:
    """In doubt it counts too few, which only makes the wait longer."""
    count, follows_tens = 0, False
    for word in run:
        if word[0].isdecimal():
            count += sum(map(str.isdecimal, word))
        elif not follows_tens:  # "twenty-five" has two
            count += 2 if word in lexicon.tens else 1
        follows_tens = word in lexicon.tens and not follows_tens
    return count
