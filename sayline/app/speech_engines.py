"""Starts the workers that are configured, or reaches running ones, and connects a client."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from sayline.app.engine_spec import EngineSpec
from sayline.app.engine_worker import supervised_worker
from sayline.app.gpus import Environments, card_environments, fit_for
from sayline.settings.options import Settings, UsageError
from sayline_core.errors import InvalidRequest, ModelError, Unavailable
from tts_engine.client.engine_client import EngineClient
from tts_engine.client.worker_client import WorkerClient
from tts_engine.worker.process import EngineSupervisor

logger = logging.getLogger(__name__)

# For each engine, its workers by name: a Unix socket's path, or a URL. It can be sent as JSON.
Addresses = dict[str, dict[str, str]]

# The main engine's key in `Addresses`. An extra engine's name is never empty.
_MAIN = ""
# A worker sends something at least once a second, and its listeners have a second buffered.
_TIMEOUT_S = 2.0
_POLL_S = 0.25


@dataclass(frozen=True)
class Engines:
    synthesizer: EngineClient
    _addresses: Addresses
    workers: list[EngineSupervisor] = field(default_factory=list)
    # The workers that the server can start without, with their names.
    _optional: dict[EngineSupervisor, str] = field(default_factory=dict)

    def addresses(self) -> Addresses:
        """The addresses stay valid while a worker loads, and when it is started again."""
        return self._addresses

    async def ready(self) -> None:
        """Wait until every engine has answered, for however long its workers are down.

        Raises `ModelError` as soon as a local worker has failed to load.
        """
        await asyncio.gather(*map(self._loaded, self.workers))
        while not await self._have_answered():  # noqa: ASYNC110
            await asyncio.sleep(_POLL_S)
        try:
            if self.synthesizer.fallback_voice:
                self.synthesizer.voices.choose(self.synthesizer.fallback_voice)
        except InvalidRequest as error:
            raise UsageError(f"--fallback-voice must be an engine's own: {error}.") from None

    async def _loaded(self, worker: EngineSupervisor) -> None:
        try:
            await worker.ready()
        except ModelError as error:
            if worker not in self._optional:
                raise
            if self.workers[0].first_status:  # or else the first worker's error stops the server
                logger.warning("The card %s is left out. %s", self._optional[worker], str(error))

    async def _have_answered(self) -> bool:
        await self.synthesizer.refresh()
        with suppress(Unavailable):
            return bool(await self.synthesizer.status())
        return False


@asynccontextmanager
async def running_engines(settings: Settings) -> AsyncIterator[Engines]:
    main, extras = EngineSpec.main(settings), EngineSpec.extras(settings)
    cards: Environments = {} if settings.worker else {"local": {}}
    if settings.gpus:
        cards = await asyncio.to_thread(card_environments, settings.gpus)
    if len(cards) > 1 and not main.named:
        cards = await asyncio.to_thread(fit_for, main.workload, cards)
    wanted = [(_MAIN, name, main, environ) for name, environ in cards.items()]
    wanted += [(name, name, spec, {}) for name, spec in extras.items()]
    addresses: Addresses = {_MAIN: {worker_name(url): url for url in settings.worker}}
    if settings.worker:
        logger.info("Speech comes from the workers at %s", ", ".join(addresses[_MAIN]))
    async with AsyncExitStack() as stack:
        workers: list[EngineSupervisor] = []
        optional = {}
        for engine, name, spec, environ in wanted:
            # A pool's workers must have the same voices, so under `auto` they follow the first.
            leader = workers[0] if workers and not spec.named else None
            worker = supervised_worker(spec, environ, leader=leader)
            workers.append(await stack.enter_async_context(worker))
            if leader:
                optional[workers[-1]] = name
            addresses.setdefault(engine, {})[name] = str(workers[-1].client.address)
        engines = await stack.enter_async_context(connected_engines(addresses, settings))
        engines.workers.extend(workers)
        engines._optional.update(optional)
        yield engines


@asynccontextmanager
async def connected_engines(addresses: Addresses, settings: Settings) -> AsyncIterator[Engines]:
    """Connects to the workers at those addresses, whichever process supervises them."""
    async with AsyncExitStack() as stack:
        clients: dict[str, dict[str, WorkerClient]] = {engine: {} for engine in addresses}
        for engine, workers in addresses.items():
            for name, address in workers.items():
                clients[engine][name] = worker_client(address, settings.worker_secret)
                stack.push_async_callback(clients[engine][name].close)
        client = EngineClient(clients, settings.fallback_voice)
        yield Engines(await stack.enter_async_context(client.running()), addresses)


def worker_client(address: str, secret: str | None) -> WorkerClient:
    if "://" in address:
        return WorkerClient(address, secret, timeout_s=_TIMEOUT_S)
    return WorkerClient(Path(address), timeout_s=_TIMEOUT_S)


def worker_name(url: str) -> str:
    parts = urlsplit(url)
    if parts.username is not None:
        raise UsageError("--worker takes no user or password in its URL. Give --worker-secret.")
    return parts.netloc + parts.path.rstrip("/")
