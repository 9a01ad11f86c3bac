"""The text front end: from what was written to pieces that a model can say."""

from tts_engine.text.splitter import Piece, Reading, Splitter, speech_length, tidy

__all__ = ["Piece", "Reading", "Splitter", "speech_length", "tidy"]
