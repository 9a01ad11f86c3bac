"""The one request that every dialect is translated into."""

import asyncio
from collections import deque
from dataclasses import dataclass, replace
from typing import Literal

from media_server.audio.encoding import Format
from tts_engine.interface import SpeechRequest, Utterance, check_text_length

SAMPLE_RATE = 24_000
# A text may have thousands of fragments, and must not hold up the calls.
_PARTS_AT_ONCE = 512

# What follows some text: more of it, a cut between two fragments, or nothing.
Then = Literal["more", "cut", "end"]


@dataclass(frozen=True)
class SpeechJob:
    speech: SpeechRequest
    format: Format = "pcm"
    sample_rate: int = SAMPLE_RATE
    speed: float = 1.0
    # The silence after each fragment of the text, whatever the speed, in place of the engine's.
    pause_s: float | None = None
    # The speech is cut off after this long, measured before any change of speed.
    max_duration_s: float | None = None
    id: str | None = None
    timeout_s: float | None = None

    def in_voice(self, voice: str) -> "SpeechJob":
        return replace(self, speech=replace(self.speech, voice=voice))


class TextInput:
    """A job's text. It may start to arrive before the engine has admitted the job."""

    def __init__(self, *fragments: str) -> None:
        """If any fragments are given, they are the whole text."""
        self.chars = 0
        self.ended = False
        # The characters at which one fragment ends and the next starts.
        self.cuts: list[int] = []
        self._unread: deque[tuple[str, Then]] = deque()
        self._utterance: Utterance | None = None
        for count, fragment in enumerate(fragments, 1):
            self.add(fragment, "end" if count == len(fragments) else "cut")

    def add(self, text: str, then: Then) -> None:
        """Does nothing once the text has ended."""
        if self.ended:
            return
        check_text_length(self.chars + len(text))
        self.chars += len(text)
        self.ended = then == "end"
        if then == "cut":
            if self.cuts[-1:] == [self.chars]:
                return
            self.cuts.append(self.chars)
        if self._unread and self._unread[-1][1] == "more":
            text = self._unread.pop()[0] + text  # so that a sentence which is here whole stays so
        self._unread.append((text, then))
        if self._utterance:
            self._read(self._utterance, 1)

    async def read_to(self, utterance: Utterance) -> None:
        """Hand over the text so far, and from then on each part as it is added."""
        while len(self._unread) > _PARTS_AT_ONCE:
            self._read(utterance, _PARTS_AT_ONCE)
            await asyncio.sleep(0)
        self._read(utterance, len(self._unread))
        self._utterance = utterance

    def discard(self) -> None:
        self.ended = True
        self._unread.clear()
        self._utterance = None

    def _read(self, utterance: Utterance, parts: int) -> None:
        for _ in range(parts):
            text, then = self._unread.popleft()
            if text:
                utterance.add_text(text)
            if then == "cut":
                utterance.end_piece()
            elif then == "end":
                utterance.end_text()
