"""What the text front end is told, and what it gives."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

_BLANK = re.compile(r"[\s\x00-\x1f\x7f]+")


@dataclass(frozen=True)
class Piece:
    """What a model is to say, for the utterance's text from character `start` on."""

    text: str
    start: int
    # For each character of `text`, how much of the utterance's text has been spoken with it.
    # Without this, `text` is taken to be as it was written.
    reach: Sequence[int] = field(default=(), repr=False)

    def locate(self, chars: int) -> int:
        """How much of the utterance's text has been spoken, once this much of `text` has."""
        chars = min(chars, len(self.text))
        return self.reach[chars - 1] if self.reach and chars else self.start + chars


@dataclass(frozen=True)
class Reading:
    """How text is to be read to one voice."""

    # Such as "en" or "de-AT". Without one, numbers and dates are left for the model to read.
    language: str | None = None
    # The tags that the model knows; others are dropped. `None` keeps them all.
    tags: Sequence[str] | None = ()
    # Split the text, and change nothing in it.
    verbatim: bool = False
    # The scripts that the voice can read, as `scripts_of` gives them. Words in any other are left
    # out, even of verbatim text. Latin is always read, and `None` stands for them all.
    scripts: frozenset[str] | None = None

    @property
    def locale(self) -> tuple[str, str]:
        """The language and the region, as in ("de", "AT"). Either may be empty."""
        language, *subtags = (self.language or "").replace("_", "-").split("-")
        # A subtag of four letters names a script.
        return language.lower(), next((tag.upper() for tag in subtags if len(tag) != 4), "")


def speech_length(text: str) -> int:
    """How long text takes to say, counted in Latin letters."""
    return sum(map(char_length, text))


def char_length(char: str) -> int:
    if char.isdigit():
        return 5
    return 3 if char >= "\u2e80" else 1  # CJK: a syllable each


def tidy(text: str) -> str:
    """Text as a model should see it: one line, without control characters."""
    return _BLANK.sub(" ", text).strip()
