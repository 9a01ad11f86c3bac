"""OpenAI's stock voice names, which many clients send whatever the server is."""

from collections.abc import Sequence

_WOMEN = ("woman", "en_US-ljspeech-medium")
_MEN = ("man", "en_US-john-medium")

# For each, the voices of a fitting gender: Orpheus's, Maya1's and Piper's.
_STAND_INS = {
    "alloy": ("tara", *_WOMEN),
    "ash": ("dan", *_MEN),
    "ballad": ("leo", *_MEN),
    "cedar": ("zac", *_MEN),
    "coral": ("jess", *_WOMEN),
    "echo": ("dan", *_MEN),
    "fable": ("leo", *_MEN),
    "marin": ("tara", *_WOMEN),
    "nova": ("leah", *_WOMEN),
    "onyx": ("zac", *_MEN),
    "sage": ("mia", *_WOMEN),
    "shimmer": ("zoe", *_WOMEN),
    "verse": ("leo", *_MEN),
}

ALIASES = tuple(_STAND_INS)


def stand_in(alias: str, names: Sequence[str]) -> str:
    """The first of `names` that fits, or else the default voice."""
    return next((name for name in names if name in _STAND_INS[alias]), names[0])
