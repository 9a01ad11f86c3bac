"""How long a pause must be to end a turn, given how its words end and how it sounded."""

from enum import Enum, auto
from typing import NamedTuple

from media_server.turns.settings import TurnSettings


class Ending(Enum):
    # The transcriber has yet to answer.
    UNKNOWN = auto()
    # The sound had no words.
    EMPTY = auto()
    # All that was asked for, such as "yes" or "four".
    ANSWER = auto()
    # One that starts with a word such as "when". "Can I get a coffee?" goes on as often as a
    # statement does, and so counts as a sentence.
    QUESTION = auto()
    SENTENCE = auto()
    # A number or an address that has its full length.
    DICTATED = auto()
    UNCLEAR = auto()
    # A few words that make no sentence. Digits that were misheard look like this.
    FRAGMENT = auto()
    UNFINISHED = auto()
    # The caller has asked for time.
    STALLING = auto()


class _Waits(NamedTuple):
    """In ms: with no verdict of the model's, and if the caller sounds finished or unfinished."""

    usual: int
    finished: int
    unfinished: int


def _always(ms: int) -> _Waits:
    return _Waits(ms, ms, ms)


# The reply is heard about 130 ms later than these say. So a sentence gets the longest wait that is
# answered within 500 ms, and a doubt about one the longest that is answered within 900 ms.
_WAITS = {
    # No reply can start without the words, so waiting for them delays nobody.
    Ending.UNKNOWN: _always(2000),
    Ending.EMPTY: _always(500),
    Ending.ANSWER: _always(250),
    Ending.QUESTION: _Waits(280, 250, 600),
    Ending.SENTENCE: _Waits(350, 350, 700),
    Ending.DICTATED: _always(500),
    Ending.UNCLEAR: _Waits(700, 500, 1200),
    Ending.FRAGMENT: _always(1200),
    Ending.UNFINISHED: _always(2000),
    Ending.STALLING: _always(4000),
}
# Smart Turn gives most real endings more than the first. Between the two, the wait slides.
_SURELY_FINISHED, _SURELY_UNFINISHED = 0.9, 0.3


def wait_ms(ending: Ending, finished: float | None, settings: TurnSettings) -> int:
    """`finished` is the model's probability, if it has given one."""
    waits = _WAITS[ending]
    ms: float = waits.usual
    if finished is not None:
        doubt = (_SURELY_FINISHED - finished) / (_SURELY_FINISHED - _SURELY_UNFINISHED)
        ms = waits.finished + (waits.unfinished - waits.finished) * min(max(doubt, 0), 1)
    patience = settings.end_of_turn_ms / TurnSettings.end_of_turn_ms
    return min(round(ms * patience), settings.longest_pause_ms)


def is_worth_asking(ending: Ending, quiet_ms: int, settings: TurnSettings) -> bool:
    """Not if the words decide alone, nor if they came so late that the cores must be busy."""
    matters = wait_ms(ending, 0, settings) > wait_ms(ending, 1, settings)
    return matters and quiet_ms < wait_ms(ending, None, settings)
