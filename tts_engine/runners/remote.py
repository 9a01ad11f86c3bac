"""Takes tokens from an inference server that somebody else runs."""

import logging
from array import array
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass

from sayline_core.errors import EngineError, ModelError, Unavailable
from sayline_core.model_server import Json, once_loaded
from tts_engine.runners.dialects import DIALECTS, Dialect, RunnerEndpoint
from tts_engine.runners.interface import FrameLayout, TokenRequest
from tts_engine.runners.source import IdStream, try_out
from tts_engine.runners.streamed import StreamedRunner

logger = logging.getLogger(__name__)

# What reading JSON of the wrong shape can raise.
_MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError, OverflowError)


def connect(kind: str, url: str, layout: FrameLayout, *, key: str | None = None) -> StreamedRunner:
    """Blocks until the server has been heard to speak, or raises `ModelError`."""
    return StreamedRunner(_opened(kind, RunnerEndpoint(url, key), layout), layout)


@dataclass(frozen=True)
class _Server:
    endpoint: RunnerEndpoint
    dialect: type[Dialect]
    layout: FrameLayout
    model: str
    context: int

    async def generate(self, request: TokenRequest) -> IdStream:
        exchange, finish = self.dialect(request, self.layout), None
        async with AsyncExitStack() as connection:
            try:
                body = exchange.body(self.model)
                asking = self.endpoint.request("POST", exchange.route, json=body)
                events = self.endpoint.events(await connection.enter_async_context(asking))
                async for event in await connection.enter_async_context(aclosing(events)):
                    if event is None:
                        break
                    ids, finish = _read(exchange, event)
                    # Some servers leave the stop id out.
                    yield [*ids, self.layout.stop_id] if finish == "stop" else ids
                    if finish:
                        return
                raise Unavailable("the inference server's reply broke off")
            finally:
                if not finish:
                    await exchange.abort(self.endpoint)


def _read(exchange: Dialect, event: Json) -> tuple[Sequence[int], str | None]:
    try:
        ids, finish = exchange.read(event)
        if finish not in (None, "stop", "length"):
            raise Unavailable(f"the inference server gave the request up ({finish!s:.40})")
        if ids is None:
            raise EngineError("the inference server is too old to stream token ids")
        return array("i", ids), finish  # which takes nothing but integers
    except _MISSHAPEN as error:
        raise EngineError("the inference server sent an event of an unknown form") from error


@asynccontextmanager
async def _opened(
    kind: str, endpoint: RunnerEndpoint, layout: FrameLayout
) -> AsyncIterator[_Server]:
    dialect, problem = DIALECTS[kind], f"Cannot use {kind} at {endpoint.url}"
    async with endpoint:
        with _advising(endpoint, problem, "Start it, or correct --runner and --runner-url."):
            model = await _served_model(endpoint)
            for other, theirs in DIALECTS.items():
                if theirs is not dialect and model.get("owned_by") == theirs.owner:
                    raise ModelError(f"{problem}: that server is {other}. Give --runner {other}.")
            context = await dialect.context(endpoint, model)
            server = _Server(endpoint, dialect, layout, model["id"], context)
        with _advising(
            endpoint, problem, f"It must be a recent {kind}, and serve Orpheus or Maya1."
        ):
            await try_out(server, layout)
        logger.info("Tokens come from %s at %s, serving %s", kind, endpoint.url, server.model)
        yield server


async def _served_model(endpoint: RunnerEndpoint) -> Json:
    """Of several, which a gateway may list, the first that is named for Orpheus."""
    models: list[Json] = (await once_loaded(lambda: endpoint.get("/v1/models")))["data"]
    return max(models, key=lambda model: "orpheus" in model["id"].lower())


@contextmanager
def _advising(endpoint: RunnerEndpoint, problem: str, advice: str) -> Iterator[None]:
    with endpoint.advising(problem, advice):
        try:
            yield
        except _MISSHAPEN as error:
            raise EngineError("it describes no model") from error
