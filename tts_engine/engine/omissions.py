"""What a listener is told about text that the voice leaves out."""

from sayline_core.errors import InvalidRequest
from tts_engine.interface import Notice
from tts_engine.text import Omission, Reading, Reason, has_readable_word

_SCRIPT = "the voice cannot read this script; choose a voice that speaks the text's language"


def notice_of(omission: Omission) -> Notice:
    where = f"text from character {omission.start} to {omission.end} was left out"
    return Notice(omission.reason.value, f"{where}: {_why(omission)}")


def refusal_for(omission: Omission) -> InvalidRequest:
    return InvalidRequest(f"the text has nothing that can be said: {_why(omission)}", "text")


def check_readable(text: str, voice_language: str | None, reading: Reading) -> None:
    """Refuses a whole text whose words are all in scripts that the voice cannot read."""

    def is_read_in(language: str | None) -> bool:
        return has_readable_word(text, language, tags=reading.tags, verbatim=reading.verbatim)

    if reading.scripts and not (text.isascii() or is_read_in(voice_language)) and is_read_in(None):
        raise refusal_for(Omission(Reason.UNREADABLE_SCRIPT, 0, len(text)))


def _why(omission: Omission) -> str:
    if omission.reason is Reason.UNREADABLE_SCRIPT:
        return _SCRIPT
    return "it follows a code fence, a comment or an element that is never closed"
