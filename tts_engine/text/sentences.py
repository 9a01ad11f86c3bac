"""Finds where sentences and clauses end in plain text, of which there may be more to come."""

import re
from enum import Enum, auto

from tts_engine.text.plain import TAG, WORD

# A bracket or quotation that closes within this many characters is not cut. Until then a stop
# inside it waits, so this is also the longest that an unclosed one holds speech up.
_ASIDE_CHARS = 60
# A line this short was ended on purpose. A longer one may only have been wrapped.
_SHORT_LINE_CHARS = 40
# Before a lower-case word, a stop after fewer letters may end an abbreviation that is not listed.
_SURE_WORD_CHARS = 5

_PAIRS = dict(zip('([{（【「『“«„"', ')]}）】」』”»“"', strict=True))
_OPENER = re.compile(r"""[(\[{（【「『„]|(?<![^\s(\[])["“«]""")
# Western stops end a sentence only before white space. Those of other scripts need none.
_SPACED_STOPS = ".!?…"
_OTHER_STOPS = "。！？｡।॥؟۔։።፧။។"
STOPS = _SPACED_STOPS + _OTHER_STOPS
_STOP = re.compile(rf"(?P<stop>[{STOPS}]+)(?:[)\]}}\"'”’»）】」』》]|[“«](?!\w)| »(?!\w))*|\n")
_GAP = re.compile(rf"[\s{TAG}]*")
_RUNS_ON = re.compile(rf"[{STOPS},;:)\]}}]|(?<=[」』])[とっ]")  # と and って follow a quotation
_NEXT_WORD = re.compile(r"\W{0,3}(\w*)(.?)", re.DOTALL)
_LAST_WORD = re.compile(r"(?<![\w'’])(?:[^\W\d_]{1,2}\.){0,5}\w+\Z")
_SPELLING = re.compile(r"\b[A-Z]\. I\Z")
_STREET = re.compile(r"\w (?:[A-Z][a-z]+|[0-9]+[a-z]{2}) (?:Dr|St)\Z")
# Endings that no address, number or abbreviation goes on from. A bare full stop is not one, since
# "example." may become "example.com".
_SURE_END = re.compile(
    rf"(?:(?<!\S)[\w'’-]+[!?]\s*|[{_OTHER_STOPS}]\s*|(?<!\S)[a-z]{{{_SURE_WORD_CHARS},}}\.\s+)\Z"
)

CLAUSE_END = re.compile(r"""[,;:]["”’)]?(?=\s)|[，；：、،؛—]|\s[-–](?=\s)|(?=\n)""")


def _words(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Something always follows these.
_LEADING = _words(
    "Mr Mrs Ms Mx Messrs Prof Mt Ft Gen Capt Col Lt Maj Sgt Cpl Adm Cmdr Rev Fr Hon Gov Sen Rep "
    "Pres e.g E.g i.e I.e vs cf viz approx Approx incl excl esp Hr Mme Mlle Sra Srta Dra Dott Sig"
)
# These lead to a number, and are otherwise words or may end a sentence.
_NUMBERING = _words(
    "no nos nr fig figs vol ch sec art p pp para eq ext tel ref rm apt ste est ca c "
    "jan feb mar apr jun jul aug sep sept oct nov dec"
)
# Months, weekdays and the like.
_NUMBERING_BY_LANGUAGE = {
    "de": _words("mär mrz okt dez mo di mi do fr sa so kd"),
    "es": _words("ene abr ago set dic lun mié jue vie sáb dom tfno"),
    "fr": _words("janv févr fév avr juil déc lun mer jeu ven sam dim tél réf fr"),
    "it": _words("gen mag giu lug ago set ott dic lun mer gio ven sab dom n cod"),
    "nl": _words("mrt okt ma di wo do vr za zo"),
    "pt": _words("fev abr mai ago set out dez seg ter qua qui sex sáb dom n"),
}
# These end a sentence only if the next word is one that starts sentences.
_TRAILING = _words(
    "Dr St Jr Sr Inc Ltd Co Corp Bros Ave Blvd Rd Dept Univ al "
    "Mon Tue Tues Wed Thu Thur Thurs Fri Sat Sun"
)
_STARTERS = _words(
    "A After Also An And Any Are As At Be Because Before But Call Can Could Did Do Does Don For He "
    "Her Here His How However I If In Is It Its Just Let My Next No Now On Our Please See Shall "
    "She Should So Thank Thanks That The Their Then There These They This Those To Was We What "
    "When Where Which Who Why Will With Would Yes You Your"
)
_LEADING_BY_LANGUAGE = {
    "de": _words("Dr St z.B d.h bzw ca vgl ggf evtl inkl zzgl sog bspw Mio Mrd Tsd Str Abs"),
    "es": _words("Dr Sr Ud Uds Lic Ing Av Avda pág núm aprox ej EE"),
    "fr": _words("Dr St MM Me Pr av bd env ex"),
    "it": _words("Dr Avv Ing Geom pag es"),
    "nl": _words("Dr dr dhr mevr mw prof bijv bv d.w.z o.a ca"),
    "pt": _words("Dr Sr Av Exmo Exma pág ex"),
    "ru": _words("г ул им проф см т.е т.к напр"),
}
# Where "3." is "third".
_DOTTED_ORDINALS = _words("cs da de et fi hr hu is lv nb nn no pl sk sl sr tr")
# In German, a number after one of these is most likely an ordinal.
_GERMAN_ARTICLE = re.compile(
    r"(?i)\b(?:[ai]m|vom|zu[mr]|beim|d(?:e[mnrs]|ie|as)|ab|bis|seit|(?:[ms]?ein|ihr|jed)e[mnrs]?)"
    r" [0-9]{1,3}\Z"
)
# No German ordinal stands before one of these.
_GERMAN_STARTERS = _words(
    "Aber Als Also Am An Auf Bei Bis Bitte Da Danach Danke Dann Das Den Der Die Dies Dort Du Ein "
    "Eine Er Es Falls Für Gibt Haben Hier Ich Ihr Ihre Im In Ist Kann Können Leider Mit Möchten "
    "Noch Oder Passt Sie Sind Soll Sonst Stimmt Um Und Vielen Wann Was Wenn Wie Wir Wo Wollen"
)


class Verdict(Enum):
    ENDS = auto()
    RUNS_ON = auto()
    # More text will tell. If none comes for a while, the first is taken to end and the second not.
    MAY_END = auto()
    MAY_RUN_ON = auto()


class Sentences:
    def __init__(self, language: str) -> None:
        self._leading = _LEADING | _LEADING_BY_LANGUAGE.get(language, frozenset())
        self._numbering = _NUMBERING | _NUMBERING_BY_LANGUAGE.get(language, frozenset())
        self._is_german = language == "de"
        self._dotted_ordinals = language in _DOTTED_ORDINALS

    def find_end(self, text: str, at: int, whole: bool) -> tuple[Verdict, tuple[int, int]]:
        """The first stop from `at` on that does not run on: a verdict, and its span.

        Only a verdict that waits for more text can be changed by it. None does if it is `whole`.
        """
        for stop in _STOP.finditer(text, at):
            verdict = self._judge(text, stop, whole)
            if verdict is Verdict.RUNS_ON and not text[stop.end() :].strip():
                verdict = Verdict.MAY_RUN_ON  # the stop itself may grow
            if verdict is Verdict.ENDS or (verdict is not Verdict.RUNS_ON and not whole):
                return verdict, stop.span()
        return Verdict.RUNS_ON, (len(text), len(text))

    def _judge(self, text: str, stop: re.Match[str], whole: bool) -> Verdict:
        start, end = stop.span()
        if TAG in text[:start] and not WORD.search(text, 0, start):
            return Verdict.RUNS_ON  # alone, a tag says little
        gap = _GAP.match(text, end)
        assert gap is not None
        following = text[gap.end() :]
        if stop.group() == "\n":
            verdict = _judge_line_end(text[:start], following)
        elif _RUNS_ON.match(text, gap.end()):
            verdict = Verdict.RUNS_ON
        elif stop["stop"][-1] in _OTHER_STOPS:
            verdict = Verdict.ENDS if following else Verdict.MAY_END
        elif following and not gap.group():
            is_cjk = following[0] >= "\u2e80" and stop["stop"] != "."
            verdict = Verdict.ENDS if is_cjk else Verdict.RUNS_ON
        elif stop.group() == ".":
            verdict = self._judge_full_stop(text[:start], following, whole)
        elif not following:
            verdict = Verdict.MAY_END
        else:
            # As in: "Really?" she asked. And in: Wait... what?
            carries_on = following[0].islower() and stop.group() not in ("!", "?")
            verdict = Verdict.RUNS_ON if carries_on else Verdict.ENDS
        if verdict is Verdict.RUNS_ON or (closer := open_aside(text, end)) is None:
            return verdict
        mark, by = closer
        if mark in text[end:by]:
            return Verdict.RUNS_ON
        return (
            Verdict.MAY_END if verdict is Verdict.ENDS and len(text) < by and not whole else verdict
        )

    def _judge_full_stop(self, before: str, following: str, whole: bool) -> Verdict:
        last = _LAST_WORD.search(before, max(0, len(before) - 24))
        word = last.group() if last else ""
        if word in self._leading or (word in ("Dr", "St") and not _STREET.search(before[-40:])):
            return Verdict.RUNS_ON
        if word.isdigit() and len(word) <= 3:
            if before.strip() == word:  # the number of a list's item
                return Verdict.RUNS_ON
            has_article = self._is_german and _GERMAN_ARTICLE.search(before[-16:])
            if has_article or (self._is_german and len(word) <= 2 and following):
                return _judge_by_next_word(following, whole, _GERMAN_STARTERS)
            if self._dotted_ordinals and len(word) <= 2 and following:
                return Verdict.RUNS_ON
        if word == "I" and following[:1].isupper() and not _SPELLING.search(before[-6:]):
            # It is a word, unless it starts a name that is being spelled.
            if len(following) == 1 and not whole:
                return Verdict.MAY_END
            return Verdict.RUNS_ON if following[1:2] == "." else Verdict.ENDS
        is_initial = len(word) == 1 and word.isupper()
        is_initial &= word != "I" or bool(_SPELLING.search(before[-6:]))
        is_letter = len(word) == 1 and word.islower()  # as in "p.m." and "z. B."
        if not following:
            return Verdict.MAY_RUN_ON if is_initial or is_letter else Verdict.MAY_END
        leads_to_number = word.lower() in self._numbering or word.endswith("str")  # a street
        if leads_to_number and (following[0].isdigit() or following[0] == "+"):
            return Verdict.RUNS_ON
        if is_initial or "." in word or word in _TRAILING:
            return _judge_by_next_word(following, whole)
        if following[0].islower() and not (len(word) >= _SURE_WORD_CHARS and word.isalpha()):
            return Verdict.RUNS_ON
        return _judge_by_next_word(following, whole) if is_letter else Verdict.ENDS


def _judge_by_next_word(
    following: str, whole: bool, starters: frozenset[str] = _STARTERS
) -> Verdict:
    after = _NEXT_WORD.match(following)
    assert after is not None
    word, then = after.groups()
    if not then and not whole:
        return Verdict.MAY_RUN_ON
    is_initial = len(word) == 1 and then == "."
    return Verdict.ENDS if word in starters and not is_initial else Verdict.RUNS_ON


def _judge_line_end(before: str, following: str) -> Verdict:
    line = before.rpartition("\n")[2].rstrip()
    if len(line) > _SHORT_LINE_CHARS or line.endswith(","):
        return Verdict.RUNS_ON
    if not following:
        return Verdict.MAY_END
    return Verdict.RUNS_ON if following[0].islower() else Verdict.ENDS


def has_surely_ended(text: str) -> bool:
    """For text that `MAY_END`: whether more of it could add only marks or tags to the sentence."""
    return bool(_SURE_END.search(text)) and not open_aside(text, len(text))


def open_aside(text: str, at: int) -> tuple[str, int] | None:
    """If a bracket or quotation has lately opened: what closes it, and by where it must."""
    for opener in _OPENER.finditer(text, max(0, at - _ASIDE_CHARS), at):
        closer = _PAIRS[opener.group()]
        if closer not in text[opener.end() : at]:
            return closer, opener.start() + _ASIDE_CHARS
    return None
