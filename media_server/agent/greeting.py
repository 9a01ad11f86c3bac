"""The server's greeting, which is said again if the caller has talked over its start."""

from media_server.call.events import SpeechEnded
from media_server.call.messages import Say
from media_server.playout.speech_queue import SpeechQueue

_ID = "greeting"
# A caller who has heard this much of it, or half of its text, means to interrupt.
_HEARD_MS = 1500
_MAX_TRIES = 3


class Greeting:
    def __init__(self, speech_queue: SpeechQueue) -> None:
        # Whether it is to be said again as soon as the caller has finished.
        self.is_due = False
        self._speech_queue = speech_queue
        self._text = ""
        self._tries = 0
        self._is_queued = False

    @property
    def is_repeating(self) -> bool:
        """Whether it is due or is being said again. A reply to the caller waits for that."""
        return self.is_due or (self._is_queued and self._tries > 1)

    def say(self, text: str) -> None:
        self.is_due = False
        self._speech_queue.say(Say(id=_ID, text=text))
        self._text, self._is_queued = text, True
        self._tries += 1

    def repeat(self) -> None:
        self.say(self._text)

    def on_speech_ended(self, event: SpeechEnded) -> None:
        if self._is_queued and event.id == _ID:
            was_heard = event.played_ms >= _HEARD_MS or 2 * len(event.heard_text) >= len(self._text)
            self.is_due = event.reason == "barge_in" and not was_heard and self._tries < _MAX_TRIES
            self._is_queued = False
