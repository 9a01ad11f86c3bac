"""The `Synthesizer` of a media process: every engine's workers, behind one retry policy."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import product
from pathlib import Path

from sayline_core.errors import EngineError, Overloaded, Unavailable, WorkerLost
from tts_engine.client.pool import Pool
from tts_engine.client.routes import VoiceRoutes
from tts_engine.client.splice import Splice
from tts_engine.client.utterance import RemoteUtterance
from tts_engine.client.worker_client import WorkerClient
from tts_engine.interface import NOT_READY, Chunk, Notice, SpeechRequest, Status, Voices

logger = logging.getLogger(__name__)

# How long an utterance waits for a worker. It is enough for a small model to be started again.
_TIMEOUT_S = 30.0
_RETRY_S = 0.1
# The piece itself may be what crashes workers, so it must not be sent to all of them in turn.
_MAX_LOSSES_PER_PIECE = 2


class EngineClient:
    """The voice chooses the engine, and the load chooses one of that engine's workers.

    `engines` has each engine's workers by name, with the main engine first. The `fallback_voice`
    is one of the engines' own, and takes over from a voice whose engine is down.
    """

    def __init__(
        self,
        engines: Mapping[str, Mapping[str, WorkerClient]],
        fallback_voice: str | None = None,
        timeout_s: float = _TIMEOUT_S,
    ) -> None:
        self._pools = {engine: Pool(workers) for engine, workers in engines.items()}
        self._last_routes = VoiceRoutes(dict.fromkeys(engines, Voices()))
        self.fallback_voice = fallback_voice
        self.timeout_s = timeout_s

    @property
    def voices(self) -> Voices:
        return self._routes.voices

    def real_time_streams(self) -> int | None:
        """Of the default voice's engine, or while that is down of the fallback voice's."""
        streams = next(iter(self._pools.values())).real_time_streams
        if streams == 0 and self.fallback_voice:
            with suppress(EngineError):
                engine, _ = self._routes.route(SpeechRequest(self.fallback_voice))
                return self._pools[engine].real_time_streams
        return streams

    @asynccontextmanager
    async def speak(self, request: SpeechRequest) -> AsyncIterator["ResumingUtterance"]:
        utterance = ResumingUtterance(self, request)
        # An HTTP client can try again, and is better told at once. Nobody tries again for a call.
        await utterance.connect(wait=request.delivery == "call" and self.voices.known)
        try:
            yield utterance
        finally:
            await utterance.close()

    async def status(self) -> Status:
        """Succeeds once every engine has answered, and from then on while any worker is up."""
        by_engine = await asyncio.gather(*(pool.statuses() for pool in self._pools.values()))
        statuses = [status for engine in by_engine for status in engine]
        if not (statuses and self.voices.known):
            raise WorkerLost(NOT_READY)
        workers = [worker for pool in self._pools.values() for worker in pool.workers]
        main = next(worker.engine for worker in workers if worker.engine)
        # An engine's workers have a card each. Engines share cards, and each counts a whole card.
        gpu_bytes = max(sum(each.gpu_bytes for each in engine) for engine in by_engine)
        return Status(
            engine="+".join([main, *list(self._pools)[1:]]),
            voices=self.voices,
            active_requests=sum(each.active_requests for each in statuses),
            max_concurrent=sum(each.max_concurrent for each in statuses),
            setup=" | ".join(engine[0].setup for engine in by_engine if engine),
            fallbacks=list(dict.fromkeys(one for each in statuses for one in each.fallbacks)),
            memory_bytes=gpu_bytes + sum(each.memory_bytes - each.gpu_bytes for each in statuses),
            gpu_bytes=gpu_bytes,
            waiting_requests=sum(each.waiting_requests for each in statuses),
            workers=[worker.describe() for worker in workers],
            real_time_streams=self.real_time_streams(),
        )

    async def refresh(self) -> None:
        """Probes every worker now, for a caller who knows that one has started."""
        await asyncio.gather(*(pool.refresh() for pool in self._pools.values()))

    @asynccontextmanager
    async def running(self) -> AsyncIterator["EngineClient"]:
        async with AsyncExitStack() as stack:
            for pool in self._pools.values():
                await stack.enter_async_context(pool.running())
            yield self

    async def take_slot(
        self, utterance: RemoteUtterance, request: SpeechRequest, first_char: int
    ) -> AsyncExitStack:
        """Connects an utterance to a worker that has room, or else to the shortest line.

        Closing the result frees it.
        """
        engine, request = self._routes.route(request)
        refusal: EngineError = WorkerLost(NOT_READY)
        workers = await self._pools[engine].least_loaded_first()
        # An address that is no local socket may be a load balancer's, which has others to try.
        is_only_one = len(workers) == 1 and isinstance(workers[0].client.address, Path)
        for wait, worker in product([True] if is_only_one else [False, True], workers):
            if wait and worker.status is None:
                continue
            try:
                async with AsyncExitStack() as slot:
                    # The utterance counts before the worker answers, so that a burst is spread out.
                    slot.enter_context(worker.in_use())
                    connection = await worker.client.connect(request, wait=wait)
                    await slot.enter_async_context(utterance.connected(connection, first_char))
                    return slot.pop_all()
            except (Overloaded, WorkerLost) as error:
                refusal = refusal if isinstance(refusal, Overloaded) else error
        raise refusal

    @property
    def _routes(self) -> VoiceRoutes:
        engines = {engine: pool.voices for engine, pool in self._pools.items()}
        if engines != self._last_routes.engines:
            self._last_routes = VoiceRoutes(engines)
        return self._last_routes


class ResumingUtterance(RemoteUtterance):
    """If its worker fails, it reconnects and goes on from the start of the piece that was cut off.

    This is apart from its base class because `Splice` needs a media library, and the engine's
    benchmarks run without one.
    """

    def __init__(self, client: EngineClient, request: SpeechRequest) -> None:
        super().__init__()
        self._client = client
        # The requests that may still be tried, in order of preference.
        self._choices = [request]
        # The fallback voice is only for a listener who would otherwise be kept waiting.
        has_listener = request.delivery in ("call", "stream")
        if has_listener and client.fallback_voice not in (None, request.voice):
            fallback = SpeechRequest(
                client.fallback_voice,
                delivery=request.delivery,
                normalize=request.normalize,
                pronounce=request.pronounce,
            )
            self._choices.append(fallback)
        self._speaking = request
        self._slot = AsyncExitStack()
        self._splice = Splice()
        self._losses = 0
        self._closed = False

    def report_played(self, samples: int) -> None:
        if own := self._splice.worker_samples(samples):
            super().report_played(own)

    async def __aiter__(self) -> AsyncIterator[Chunk | Notice]:
        while True:
            try:
                async for item in super().__aiter__():
                    if isinstance(item, Chunk) and item.ends_piece:
                        self._losses = 0
                    yield self._splice.add(item) if isinstance(item, Chunk) else item
                return
            except Unavailable as error:
                is_spoken = self._ended and self._splice.resume_char == self.chars > 0
                if is_spoken and isinstance(error, WorkerLost):
                    return  # Only the worker's `done` message is missing.
                await self._disconnect(error)
            if pause := self._splice.restart():
                yield pause
            await self.connect(wait=True)

    async def connect(self, *, wait: bool) -> None:
        """Tries each choice of voice. With `wait`, tries again while the refusal may be brief."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._client.timeout_s * wait
        while True:
            refusals = []
            for request in self._choices:
                try:
                    slot = await self._client.take_slot(self, request, self._splice.resume_char)
                except EngineError as error:
                    refusals.append(error)
                    if not (isinstance(refusals[0], Unavailable) or self._is_brief(refusals[0])):
                        raise
                    continue
                self._slot, self._speaking = slot, request
                if self._closed:  # Another task has left `speak` while this one was connecting.
                    await self.close()
                    raise Unavailable("the utterance was cancelled")
                return
            if not self._is_brief(refusals[0]) or loop.time() >= deadline:
                raise refusals[0]
            await asyncio.sleep(_RETRY_S)

    async def close(self) -> None:
        self._closed = True
        await self._slot.aclose()

    def _is_brief(self, refusal: EngineError) -> bool:
        """A full line refuses new speech, but speech that was under way waits for a place."""
        return isinstance(refusal, WorkerLost) or (
            isinstance(refusal, Overloaded) and self._splice.restarted
        )

    async def _disconnect(self, error: Unavailable) -> None:
        """Raises the error if there is no voice left to try."""
        if self._closed:
            raise error
        await self._slot.__aexit__(type(error), error, error.__traceback__)
        self._losses += 1
        # If the model server behind a worker has failed, another worker would fail too.
        if self._losses >= _MAX_LOSSES_PER_PIECE or not isinstance(error, WorkerLost):
            self._choices.remove(self._speaking)
            self._losses = 0
        if not self._choices:
            raise error
        logger.warning("An utterance has lost its engine, and will go on: %s", error)
