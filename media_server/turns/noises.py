"""Tells words from what a transcriber makes of a noise. A transcript alone proves nothing."""

from media_server.turns.phrases import Phrases
from stt_engine.interface import without_descriptions

_SOUNDS = Phrases(
    (
        *("ha", "hah", "haha", "hahaha", "heh", "hehe", "ho", "hu", "huh", "ah", "oh", "uh", "um"),
        *("ahem", "achoo", "atchoo", "ugh", "phew", "pff", "shh", "tsk", "woof"),
    )
)
_ANSWERS = Phrases(("uh-huh", "uh-uh"))
# What Whisper writes when it has heard nothing.
_STOCK = Phrases(("you", "bye", "thank you", "thanks", "thanks for watching", "the end", "so"))
# Less than the detector gives the shortest "yes", and than anybody needs for each further word.
MIN_SPEECH_MS = 160
_MIN_WORD_MS = 120


def spoken_words(transcript: str) -> str:
    """Empty if it only describes sounds, or spells them."""
    text = without_descriptions(transcript)
    is_sound = _SOUNDS.make_up(text) and not _ANSWERS.make_up(text)
    return "" if is_sound or not any(map(str.isalnum, text)) else text


def fits(words: str, speech_ms: int) -> bool:
    """Whether to believe them of a sound that was too short to be sure of."""
    needed_ms = MIN_SPEECH_MS + _MIN_WORD_MS * words.count(" ")
    return speech_ms >= needed_ms and not _STOCK.make_up(words)
