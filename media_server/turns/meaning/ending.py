"""Tells how the words so far end: as a finished question, in mid-sentence, in mid-number."""

import re
from collections.abc import Sequence

from media_server.turns.meaning.dictation import declines, dictation_ending
from media_server.turns.meaning.expectation import Expectation, Topic, announced, asked_for
from media_server.turns.meaning.languages import lexicon_for
from media_server.turns.meaning.lexicon import QUESTION_MARKS, Lexicon, sentences_of, words_of
from media_server.turns.meaning.waits import Ending

# Only the end of a text counts, which also bounds the work.
MAX_CHARS = 300
_TRAILING_OFF = ("...", "…", ",", "，", "、", "،", ";", ":", "-", "–", "—")
_FULL_STOPS = (".", "!", "。", "！", "।", "۔")
_CLOSING_MARKS = " \"'”’»)"
_FEW_WORDS = 5
# As in "Option A."
_NAMED_LETTER = re.compile(r"\b[A-HJ-Z][.?!]$")
_TAG = re.compile(r", \w+\?$")
# Three or more single words, with commas between them.
_LIST = re.compile(r"\w+(?:, \w+){2,}\.")


def ending_of(transcript: str, said: str = "", language: str | None = None) -> Ending:
    """`said` is what the caller has heard of the voice since their last turn."""
    text, said = transcript[-MAX_CHARS:].rstrip(_CLOSING_MARKS), said[-MAX_CHARS:]
    if not (words := words_of(text)):
        return Ending.EMPTY
    lexicon = lexicon_for(language, [*words_of(said), *words])
    if lexicon.stalling.end(words):
        return Ending.STALLING
    asked = asked_for(said, lexicon)
    if not lexicon.openers.without(lexicon.yes.without(lexicon.no.without(words))):
        return _bare_ending(text, words, asked, lexicon)
    expected = asked if asked.is_dictation else announced(words, lexicon) or asked
    dictated = dictation_ending(text, words, expected, lexicon)
    if dictated in (Ending.DICTATED, Ending.UNFINISHED):
        return dictated
    ending = _by_last_words(text, words, asked, lexicon)
    if ending is Ending.UNFINISHED or text.endswith(_TRAILING_OFF):
        return Ending.UNFINISHED
    if asked.is_number and not declines(text, words, lexicon):  # the number is still to come
        return Ending.FRAGMENT
    return dictated or ending or _by_punctuation(text, words, lexicon)


def _bare_ending(text: str, words: Sequence[str], asked: Expectation, lexicon: Lexicon) -> Ending:
    """For a turn that is no more than "yes", "no", "well" or "hello"."""
    says_no = lexicon.no.count_in(words)
    if text.endswith(QUESTION_MARKS):
        return Ending.QUESTION
    if text.endswith(_TRAILING_OFF) or (asked.is_dictation and not says_no):
        return Ending.FRAGMENT
    if says_no or lexicon.yes.count_in(words):
        return Ending.ANSWER if asked.topic is Topic.YES_OR_NO else Ending.SENTENCE
    return Ending.UNCLEAR


def _by_last_words(
    text: str, words: Sequence[str], asked: Expectation, lexicon: Lexicon
) -> Ending | None:
    """Whisper puts a full stop after nearly any fragment, so these come before punctuation."""
    if lexicon.closing.end(words):
        return None
    if lexicon.dangling.end(words):
        return Ending.UNCLEAR if _NAMED_LETTER.search(text) else Ending.UNFINISHED
    is_question, sentence = text.endswith(QUESTION_MARKS), words_of(sentences_of(text)[-1])
    # "Where is it from?", "I know where it is", "I think it is", and the tag in "Gut, oder?"
    may_strand = (
        lexicon.question_words.count_in(sentence if is_question else sentence[1:])
        or (asked.topic is Topic.YES_OR_NO and len(words) <= _FEW_WORDS)
        or _TAG.search(text)
    )
    if lexicon.strandable.end(words):
        return Ending.UNCLEAR if may_strand else Ending.UNFINISHED
    return Ending.UNCLEAR if lexicon.ambiguous.end(words) and not may_strand else None


def _by_punctuation(text: str, words: Sequence[str], lexicon: Lexicon) -> Ending:
    if text.endswith(QUESTION_MARKS):
        if not lexicon.question_words.start(sentence := words_of(sentences_of(text)[-1])):
            return Ending.SENTENCE
        # Whisper also writes "What?" for a caller who hesitates after their first word.
        return Ending.QUESTION if len(sentence) > 1 else Ending.UNCLEAR
    if text.endswith(_FULL_STOPS):
        return Ending.FRAGMENT if _LIST.fullmatch(text) else Ending.SENTENCE
    return Ending.FRAGMENT if 1 < len(words) <= _FEW_WORDS else Ending.UNCLEAR
