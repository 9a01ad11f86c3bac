"""The voices that users register, and what a request for any voice asks of the engines."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from sayline_core.audio.pcm import Pcm
from sayline_core.errors import ApiError, EngineError, InvalidRequest, ModelError, Unavailable
from sayline_core.tasks import background
from tts_engine.interface import (
    NOT_READY,
    Reference,
    Sampling,
    SpeechRequest,
    Status,
    Synthesizer,
    Utterance,
    Voices,
    real_time_streams,
)
from tts_engine.voices.catalog import Catalog, check_described
from tts_engine.voices.prompts import PromptWarmer
from tts_engine.voices.store import Store
from tts_engine.voices.voice import Voice, VoiceSnapshot, spelling

logger = logging.getLogger(__name__)

# How soon another process's change is noticed.
_POLL_S = 0.5
_SHARED_POLL_S = 0.1
_LOCK_TIMEOUT_S = 30.0


class VoiceRegistry:
    """Calls and routes speak through this, which resolves each request once and hands it on."""

    def __init__(
        self, engines: Synthesizer, store: Store, snapshot: VoiceSnapshot, *, shared: bool = False
    ) -> None:
        self._shared = shared
        self._engines = engines
        self._store = store
        self._snapshot = snapshot
        self._last_catalog = Catalog(Voices(), snapshot)
        self._prompts = PromptWarmer(engines)
        # Held from a change until it is read back, so that no older snapshot replaces a newer one.
        self._lock = asyncio.Lock()

    @property
    def voices(self) -> Voices:
        return self._catalog.voices

    def real_time_streams(self) -> int | None:
        return real_time_streams(self._engines)

    @property
    def built_in_names(self) -> Sequence[str]:
        return self._catalog.own.names

    async def status(self) -> Status:
        return replace(await self._engines.status(), voices=self.voices)

    def speak(self, request: SpeechRequest) -> AbstractAsyncContextManager[Utterance]:
        return self._engines.speak(self.resolve(request))

    def resolve(self, request: SpeechRequest) -> SpeechRequest:
        """The request with an engine's own voice or a reference, and with the voice's defaults."""
        if request.reference:
            return request
        catalog = self._catalog
        resolved = catalog.resolve(catalog.voices.choose(request.voice))
        given = {key: value for key, value in vars(request.sampling).items() if value is not None}
        source = resolved.source
        return replace(
            request,
            voice=source if isinstance(source, str) else None,
            reference=self._reference(source) if isinstance(source, Voice) else None,
            sampling=Sampling(**resolved.sampling | given),
            language=request.language or resolved.language,
        )

    def describe(self, name: str) -> dict[str, Any]:
        catalog, name = self._warm_catalog(), spelling(name)
        voice = catalog.snapshot.voices.get(name)
        if not catalog.voices.has(name):
            raise ApiError("voice_not_found", f"there is no voice {name!r}", "name")
        about: dict[str, Any] = {
            "name": name,
            "kind": "alias" if catalog.is_alias(name) else "built_in",
            **(voice.describe() if voice else {}),
            "seed": catalog.snapshot.seeds.get(name),
            "prompt": None,
            "problem": None,
        }
        if voice and name in catalog.own.names:
            return about | {"problem": "an engine's own voice has this name, and is spoken instead"}
        try:
            source = catalog.resolve(name).source
        except InvalidRequest as error:
            return about | {"problem": str(error)}
        if about["kind"] == "alias":
            about["base"] = source if isinstance(source, str) else source.name
        if isinstance(source, Voice):
            about["prompt"], about["problem"] = self._prompts.state_of(self._reference(source))
        return about

    async def register(
        self, voice: Voice, recording: Pcm | None, *, seed: int | None, replace: bool
    ) -> None:
        catalog = self._warm_catalog()
        if voice.name in catalog.own.names:
            problem = f"{voice.name!r} is one of the engine's own voices; choose another name"
            raise ApiError("voice_exists", problem, "name")
        if voice.kind == "clone":
            catalog.own.choose_cloner(voice.engine)
        elif voice.kind == "described":
            check_described(catalog.own)
        else:
            try:
                await self._refresh()
                self._catalog.resolve(self.voices.choose(voice.text))
            except InvalidRequest as error:
                raise InvalidRequest(f"base: {error}", "base") from None
        await self._refresh(lambda: self._store.add(voice, recording, seed=seed, replace=replace))

    async def remove(self, name: str) -> None:
        name = spelling(name)
        if name not in self._snapshot.voices and self.voices.has(name):
            raise InvalidRequest(f"{name!r} is built in, and cannot be removed", "name")
        await self._refresh(lambda: self._store.remove(name))

    async def pin(self, voice: str, seed: int | None) -> str:
        """Pin a voice's seed, or clear it. Returns the voice's name as it is stored."""
        # A seed may be cleared though its voice's engine is gone.
        name = voice if voice in self._snapshot.seeds else self.voices.choose(voice)
        await self._refresh(lambda: self._store.pin(name, seed))
        return name

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with background(self._watch(), "voices"), background(self._prompts.run(), "prompts"):
            yield

    @property
    def _catalog(self) -> Catalog:
        own = self._engines.voices
        if self._last_catalog.snapshot is not self._snapshot or self._last_catalog.own != own:
            self._last_catalog = Catalog(own, self._snapshot)
            self._prompts.want([self._reference(voice) for voice in self._last_catalog.clones])
        return self._last_catalog

    def _warm_catalog(self) -> Catalog:
        if not self.voices.known:
            raise Unavailable(NOT_READY)
        return self._catalog

    def _reference(self, clone: Voice) -> Reference:
        digest = clone.digest or ""

        async def load() -> Pcm:
            try:
                return await asyncio.to_thread(self._store.recording, digest)
            except ApiError as error:
                raise EngineError(str(error)) from error

        return Reference(digest, clone.text, load, clone.language, clone.engine)

    async def _refresh(self, change: Callable[[], None] | None = None) -> None:
        """Make a change to the store, if any, and read what it holds."""
        try:
            async with asyncio.timeout(_LOCK_TIMEOUT_S), self._lock:
                if change:
                    await asyncio.to_thread(change)
                self._snapshot = await asyncio.to_thread(self._store.read, self._snapshot)
        except TimeoutError:
            raise ApiError("overloaded", "the store of voices is busy; try again soon") from None
        if change and self._shared:
            # The client's next request may reach another process, which must know by then.
            await asyncio.sleep(3 * _SHARED_POLL_S)

    async def _watch(self) -> None:
        """Follow the store and the engines. While the store is unreadable, its voices live on."""
        problem = None
        while True:
            _ = self._catalog  # Building a new catalog queues its cloning prompts.
            await asyncio.sleep(_SHARED_POLL_S if self._shared else _POLL_S)
            try:
                await self._refresh()
                problem = None
            except ApiError as error:
                if str(error) != problem:
                    logger.warning("%s", problem := str(error))


@asynccontextmanager
async def open_voice_registry(
    synthesizer: Synthesizer, folder: Path, *, once: bool = False, shared: bool = False
) -> AsyncIterator[VoiceRegistry]:
    """Raises `ModelError` if the folder has a store that cannot be read.

    A registry that is to speak only `once` neither follows the store nor prepares other voices.
    One that is `shared` serves the same clients as other processes do.
    """
    store = Store(folder)
    try:
        snapshot = await asyncio.to_thread(store.read)
    except ApiError as error:
        raise ModelError(f"{error}.") from error
    registry = VoiceRegistry(synthesizer, store, snapshot, shared=shared)
    async with nullcontext() if once else registry.running():
        yield registry
