"""Tells words from what a transcriber makes of a noise. A transcript alone proves nothing."""

import re

from media_server.phrases import Phrases
from media_server.turns import Turn

# As in subtitles, which Whisper learned from: "[coughs]", "(dog barking)", "*sighs*", "♪ la ♪".
_DESCRIPTION = re.compile(r"\[[^\]]*\]|\([^)]*\)|\*[^*]*\*|♪[^♪]*♪?")
_SOUNDS = Phrases(
    "ha hah he heh ho hu huh ah ahem achoo atchoo ugh uh um oh ooh phew pff shh tsk woof".split()  # noqa: SIM905
)
# What Whisper writes when it has heard nothing.
_STOCK = Phrases(("you", "bye", "thank you", "thanks", "thanks for watching", "the end", "so"))
# Less than the detector gives the shortest "yes", and than anybody needs for each further word.
_LEAST_SPEECH_MS = 96
_LEAST_WORD_MS = 120
_UH_HUH = Phrases(("uh-huh", "uh-uh", "huh", "aha"))


def spoken_words(transcript: str, turn: Turn | None) -> str:
    """Empty for a noise. `turn` is what the detector made of the same audio, if it was asked."""
    text = " ".join(_DESCRIPTION.sub(" ", transcript).split())
    if not any(map(str.isalnum, text)):
        return ""
    if turn is None:
        return text
    if _SOUNDS.make_up(text) and not _UH_HUH.make_up(text):
        return ""
    needed_ms = _LEAST_SPEECH_MS + _LEAST_WORD_MS * text.count(" ")
    doubtful = turn.speech_ms < needed_ms or _STOCK.make_up(text)
    return "" if doubtful and not turn.confirmed else text
