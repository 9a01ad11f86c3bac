"""The text front end: from what was written to pieces that a model can say."""

from tts_engine.text.piece import Piece, Reading, speech_length, tidy
from tts_engine.text.splitter import Splitter
from tts_engine.text.wording import warm_up

__all__ = ["Piece", "Reading", "Splitter", "speech_length", "tidy", "warm_up"]
