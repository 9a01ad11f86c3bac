"""The `Synthesizer` that knows more voices than its engines do."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from media_server.voices.aliases import ALIASES, stand_in
from tts_engine.interface import SpeechRequest, Status, Synthesizer, Utterance, Voices


class Library:
    def __init__(self, engines: Synthesizer) -> None:
        self._engines = engines

    @property
    def voices(self) -> Voices:
        own = self._engines.voices
        return replace(own, unlisted=(*own.unlisted, *ALIASES))

    async def status(self) -> Status:
        return replace(await self._engines.status(), voices=self.voices)

    def speak(self, request: SpeechRequest) -> AbstractAsyncContextManager[Utterance]:
        own = self._engines.voices
        if request.voice in ALIASES and request.voice not in (*own.names, *own.unlisted):
            request = replace(request, voice=stand_in(self.voices.choose(request.voice), own.names))
        return self._engines.speak(request)


@asynccontextmanager
async def open_library(synthesizer: Synthesizer, folder: Path) -> AsyncIterator[Library]:
    yield Library(synthesizer)
