"""Starts the models that listen and answer, beside the one that speaks."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from chat_engine.interface import Responder
from chat_engine.remote import RemoteResponder
from sayline.settings import Settings
from sayline.transcription import running_transcriber
from stt_engine.interface import Transcriber, TurnJudge


@dataclass
class Companions:
    transcriber: Transcriber | None = None
    responder: Responder | None = None
    judge: TurnJudge | None = None
    _loading: Callable[[], Awaitable[None]] | None = None

    def has_loaded(self) -> bool:
        return self._loading is None

    async def ready(self) -> None:
        """Raises `ModelError` if one that was asked for cannot start."""
        if self._loading:
            await self._loading()
            self._loading = None


@asynccontextmanager
async def running_companions(settings: Settings) -> AsyncIterator[Companions]:
    async with AsyncExitStack() as stack:
        transcription = await stack.enter_async_context(running_transcriber(settings))
        responder = None
        if settings.llm_url:
            responder = RemoteResponder(settings.llm_url, settings.llm_key, settings.llm_model)
            await stack.enter_async_context(responder)
        yield Companions(transcription.transcriber, responder, _loading=transcription.ready)
