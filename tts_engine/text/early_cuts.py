"""Chooses where to cut a sentence that is still arriving, for a listener with nothing to play."""

import re

from tts_engine.text.piece import speech_length
from tts_engine.text.plain import WORD
from tts_engine.text.sentences import CLAUSE_END, open_aside

# A sentence that is not whole after so long is being written slowly, and is not just divided into
# messages. A cut with no punctuation is more noticeable, so it must promise to save more time.
SHORT_CLAUSE_WAIT_S = 0.05
PHRASE_WAIT_S = 0.2
# By `speech_length`, the least that is cut off: before any wait, and as a phrase.
_MIN_CLAUSE = 24
_MIN_PHRASE = 16
# Text with no known phrase boundary is cut between any two words once it is this long.
_MIN_UNPUNCTUATED = 120

# These end a clause whatever follows, unlike the marks in "1,000" and "https:".
_SURE_CLAUSE_END = re.compile(r"[^\W\d_][,;]\Z")
# The date that may follow decides how a short day or month is read: "Sat, 3 May".
_SHORT_DATE = re.compile(r"(?i)\b(?:mon|tues?|weds?|thu|thurs?|fri|sat|sun|jan|mar|jun|sept?)\.?\Z")
# In these languages, a weekday and its date are read together.
_WEEKDAY_SHAPES_DATE = ("de", "es", "fr", "it", "nl", "pt")
# A plain word after no number, and the whole word that follows it.
_WORD_PAIR = re.compile(r"(?<!\S)(?<!\d\s)([^\W\d_]{3,})(?= ([^\W\d_]+) )")
_BETWEEN_PLAIN_WORDS = re.compile(r"(?<=[^\s\d.]{2})(?= [^\s\d]{2})")


def _words(words: str) -> frozenset[str]:
    return frozenset(words.split())


# The function words that start a phrase. A speaker may pause before one that follows a content
# word. Particles such as "up" and "on" are not here, since they often belong to the verb before.
_PHRASE_STARTS = {
    "en": _words(
        "and but or so because which who where while when although if unless until since that "
        "in at for with from by to into through during before after without between about "
        "is are was were will would can could should has have"
    ),
    "de": _words("und oder aber für mit bei nach ohne"),
    "es": _words("y pero porque que cuando si para con sin"),
    "fr": _words("et mais ou qui quand si pour avec dans sans"),
    "it": _words("e ma perché che quando se per con senza"),
    "nl": _words("en maar of omdat die als voor met zonder"),
    "pt": _words("e mas ou porque que quando se para com sem"),
}
# No phrase ends on one of these. A pause after a number's word would make two numbers of one.
_LEADING_WORDS = _words(
    """the this these those you they she there here what how why your our their his her its not
    also just only even such more both either able going want need like used had been being does
    did may might must than one two three four five six seven eight nine ten eleven twelve
    twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million billion half
    quarter mrs
    hundert tausend veinte treinta cuarenta cincuenta sesenta setenta ochenta noventa ciento mil
    vingt trente quarante cinquante soixante cent mille cento honderd duizend vinte trinta quarenta
    cinquenta sessenta oitenta"""
)


def find_clause_end(text: str, waited_s: float, language: str, stalled: bool) -> int:
    """The end of the last clause, or 0 if there is none that is worth starting on."""
    is_settled = stalled or bool(_SURE_CLAUSE_END.search(text[-2:]))
    for clause in reversed(list(CLAUSE_END.finditer(text + " " * is_settled))):
        before, cut = text[: clause.start()], clause.end()
        # Unless a word follows, a comma may be that of "May 5, 2025" or of "am Freitag, 7. Mai".
        may_lead_on = before[-1:].isdigit() or language in _WEEKDAY_SHAPES_DATE
        in_date = may_lead_on and not text[cut:].lstrip()[:1].isalpha()
        if in_date or _SHORT_DATE.search(before[-7:]) or open_aside(text, cut):
            continue
        is_due = waited_s >= SHORT_CLAUSE_WAIT_S or speech_length(text[:cut]) >= _MIN_CLAUSE
        return cut if is_due and WORD.search(before) else 0
    return 0


def find_phrase_end(text: str, waited_s: float, language: str) -> int:
    """The end of the last phrase that no punctuation marks, or 0 if none is worth starting on."""
    if waited_s < PHRASE_WAIT_S:
        return 0
    starts = _PHRASE_STARTS.get(language or "en", frozenset())
    for pair in reversed(list(_WORD_PAIR.finditer(text))):
        last, cut = pair[1].lower(), pair.end()
        leads_on = last in starts or last in _LEADING_WORDS or _SHORT_DATE.match(last)
        if cut >= _MIN_PHRASE and pair[2] in starts and not (leads_on or open_aside(text, cut)):
            return cut
    if len(text) < _MIN_UNPUNCTUATED:
        return 0
    between = _BETWEEN_PLAIN_WORDS.finditer(text, _MIN_UNPUNCTUATED // 2)
    return max((found.end() for found in between), default=0)
