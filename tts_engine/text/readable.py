"""Tells whether a whole text is worth speaking, without wording any of it."""

import re
from collections.abc import Sequence

from tts_engine.text.markup import Markup
from tts_engine.text.omissions import Reason
from tts_engine.text.piece import Reading
from tts_engine.text.plain import Plain
from tts_engine.text.source import Source
from tts_engine.text.writing_systems import scripts_of

_LETTER = re.compile(r"[^\W\d_]")
# After this many stretches of numbers with no word, the text is judged by them.
_MAX_READS = 200


def has_readable_word(
    text: str, language: str | None, *, tags: Sequence[str] | None = (), verbatim: bool = False
) -> bool:
    """Whether a voice that reads only this language's scripts has anything to say for a text.

    `None` stands for a voice that reads any script. Numbers and tags count, unless they are all
    that is left of words in another script. The text is read only as far as its first word.
    """
    source, plain = Source(), Plain()
    source.add(text)
    source.add_stop()
    source.closed = True
    scripts = None if text.isascii() else scripts_of(language)
    markup = Markup(source, plain, Reading(language, tags, verbatim, scripts))
    sounds = 0
    while sounds < _MAX_READS and markup.read():
        if _LETTER.search(plain.text):
            return True
        sounds += plain.has_speech(len(plain.text))
        plain.drop(len(plain.text))
    return sounds > 0 and Reason.UNREADABLE_SCRIPT not in markup.omissions
