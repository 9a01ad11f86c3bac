"""Takes tokens from an inference server that somebody else runs."""

import asyncio
import logging
from array import array
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass

from tts_engine.interface import ModelError, SpeechError, Unavailable
from tts_engine.runners.dialects import DIALECTS, Dialect
from tts_engine.runners.endpoint import Endpoint, Json, KeyRefused, NotReady
from tts_engine.runners.source import IdStream, try_out
from tts_engine.runners.streamed import StreamedRunner
from tts_engine.token_runner import FrameLayout, TokenRequest

logger = logging.getLogger(__name__)

_LOADING_TIMEOUT_S = 120.0
_ASK_AGAIN_S = 0.25
# What reading JSON of the wrong shape can raise.
_MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError, OverflowError)


def connect(kind: str, url: str, layout: FrameLayout, *, key: str | None = None) -> StreamedRunner:
    """Blocks until the server has been heard to speak, or raises `ModelError`."""
    return StreamedRunner(_opened(kind, Endpoint(url, key), layout), layout)


@dataclass(frozen=True)
class _Server:
    endpoint: Endpoint
    dialect: type[Dialect]
    layout: FrameLayout
    model: str
    context: int

    async def generate(self, request: TokenRequest) -> IdStream:
        talk, finish = self.dialect(request, self.layout), None
        async with AsyncExitStack() as connection:
            try:
                reply = self.endpoint.stream(talk.route, talk.body(self.model))
                async for event in await connection.enter_async_context(reply):
                    ids, finish = _read(talk, event)
                    # Some servers leave the stop id out.
                    yield [*ids, self.layout.stop_id] if finish == "stop" else ids
                    if finish:
                        return
                raise Unavailable("the inference server's reply broke off")
            finally:
                if not finish:
                    await talk.abort(self.endpoint)


def _read(talk: Dialect, event: Json) -> tuple[Sequence[int], str | None]:
    try:
        ids, finish = talk.read(event)
        if finish not in (None, "stop", "length"):
            raise Unavailable(f"the inference server gave the request up ({finish!s:.40})")
        if ids is None:
            raise SpeechError("the inference server is too old to stream token ids")
        return array("i", ids), finish  # which takes nothing but integers
    except _MISSHAPEN as error:
        raise SpeechError("the inference server sent an event of an unknown form") from error


@asynccontextmanager
async def _opened(kind: str, endpoint: Endpoint, layout: FrameLayout) -> AsyncIterator[_Server]:
    dialect, problem = DIALECTS[kind], f"Cannot use {kind} at {endpoint.url}"
    async with endpoint:
        with _advising(problem, "Start it, or correct --runner and --runner-url."):
            model = await _served_model(endpoint)
            for other, theirs in DIALECTS.items():
                if theirs is not dialect and model.get("owned_by") == theirs.owner:
                    raise ModelError(f"{problem}: that server is {other}. Give --runner {other}.")
            context = await dialect.context(endpoint, model)
            server = _Server(endpoint, dialect, layout, model["id"], context)
        with _advising(problem, f"It must be a recent {kind}, and serve Orpheus or Maya1."):
            await try_out(server, layout)
        logger.info("Tokens come from %s at %s, serving %s", kind, endpoint.url, server.model)
        yield server


async def _served_model(endpoint: Endpoint) -> Json:
    """Of several, which a gateway may list, the first that is named for Orpheus."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + _LOADING_TIMEOUT_S
    while True:
        try:
            models: list[Json] = (await endpoint.get("/v1/models"))["data"]
            return max(models, key=lambda model: "orpheus" in model["id"].lower())
        except NotReady:
            if loop.time() >= deadline:
                raise
            await asyncio.sleep(_ASK_AGAIN_S)


@contextmanager
def _advising(problem: str, advice: str) -> Iterator[None]:
    try:
        yield
    except KeyRefused as error:
        raise ModelError(f"{problem}: {error}. Give its key as --runner-key.") from error
    except NotReady as error:
        raise ModelError(f"{problem}: {error}. Try again once it has loaded.") from error
    except SpeechError as error:
        raise ModelError(f"{problem}: {error}. {advice}") from error
    except _MISSHAPEN as error:
        raise ModelError(f"{problem}: it describes no model. {advice}") from error
