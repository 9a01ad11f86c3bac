"""The text front end: from what was written to pieces that a model can say."""

from tts_engine.text.omissions import Omission, Reason
from tts_engine.text.piece import Piece, Reading, speech_length, tidy
from tts_engine.text.readable import has_readable_word
from tts_engine.text.splitter import Splitter
from tts_engine.text.wording import warm_up
from tts_engine.text.writing_systems import scripts_of

__all__ = [
    "Omission",
    "Piece",
    "Reading",
    "Reason",
    "Splitter",
    "has_readable_word",
    "scripts_of",
    "speech_length",
    "tidy",
    "warm_up",
]
