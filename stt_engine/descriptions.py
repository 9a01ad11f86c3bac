"""What a transcriber writes of a sound, as in the subtitles that Whisper learned from."""

import re

# "[coughs]", "(dog barking)", "*sighs*", "♪ la ♪".
_DESCRIPTION = re.compile(r"\[[^\]]*\]|\([^)]*\)|\*[^*]*\*|♪[^♪]*♪?")
# "(speaking in foreign language)" and "[inaudible]" stand for words that it could not make out.
_OF_SPEECH = re.compile(
    r"spe[ae]|talk|foreign|inaudible|indistinct|unintelligible|mumbl|whisper", re.IGNORECASE
)


def without_descriptions(transcript: str) -> str:
    return " ".join(_DESCRIPTION.sub(" ", transcript).split())


def describes_noise(transcript: str) -> bool:
    """Whether it names a sound that is not speech, and has no words beside that."""
    if not _DESCRIPTION.search(transcript) or _OF_SPEECH.search(transcript):
        return False
    return not any(map(str.isalnum, without_descriptions(transcript)))
