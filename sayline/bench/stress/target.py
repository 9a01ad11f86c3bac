"""The running server that a benchmark calls, and reads the metrics of."""

import asyncio
import gc
from argparse import Namespace
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from media_server.call.leg import CALLER_RATE
from sayline.bench.calls.callers import Replay, make_speech
from sayline.bench.figures import Figures, save
from sayline.bench.simulators.webrtc_caller import Caller, Loss, dial
from sayline.settings.options import Settings, UsageError
from signaling.auth.access import is_loopback

LONG_TEXT = (
    "Your parcel left this morning. It should reach you on Thursday, between nine and noon. "
    "If nobody is at home, the driver will try next door."
)
_REQUEST_TIMEOUT_S = 30
# What goes wrong with a call when a server is in trouble. That is a result, and no reason to stop.
CALL_FAILURES = (TimeoutError, ConnectionError, aiohttp.ClientError)


@dataclass(frozen=True)
class Target:
    http: aiohttp.ClientSession
    payloads: Sequence[bytes]

    def dial(self, loss: Loss | None = None) -> AbstractAsyncContextManager[Caller]:
        """Opens a call whose caller talks all the time."""
        return dial(self.http, loss, Replay(self.payloads))

    async def metrics(self) -> Counter[str]:
        return await _metrics(self.http)


async def admitted_calls(
    stack: AsyncExitStack, open_call: Callable[[], AbstractAsyncContextManager[Caller]], most: int
) -> list[Caller]:
    """Opens calls until one is refused, which a slow engine makes happen before --max-calls."""
    callers: list[Caller] = []
    try:
        while len(callers) < most:
            callers.append(await stack.enter_async_context(open_call()))
    except aiohttp.ClientResponseError as error:
        if error.status != 503 or not callers:
            raise
    return callers


async def keep_speaking(caller: Caller, seconds: float) -> Counter[str]:
    """Gives how many utterances ended for each reason."""
    endings: Counter[str] = Counter()
    caller.send("configure", barge_in=False, agent=False)
    caller.send("say", text=LONG_TEXT)
    try:
        async with asyncio.timeout(seconds) as limit:
            while True:
                endings[(await caller.expect("speech.ended", timeout=120))["reason"]] += 1
                caller.events.clear()
                caller.send("say", text=LONG_TEXT)
    except TimeoutError:
        if not limit.expired():
            raise
    return endings


async def _metrics(http: aiohttp.ClientSession) -> Counter[str]:
    """The server's metrics, each summed over its labels."""
    async with http.get("/metrics", raise_for_status=True) as response:
        text = await response.text()
    sums: Counter[str] = Counter()
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            sums[sample.name] += int(sample.value)
    return sums


def run_against_server(
    bench: Callable[[Target], Awaitable[Figures]], settings: Settings, args: Namespace
) -> int:
    """Gives 1 if any target was missed."""

    async def measure() -> Figures:
        async with _reaching(args.url, settings.api_key) as target:
            return await bench(target)

    figures = asyncio.run(measure())
    for claim, holds in figures["targets"].items():
        print(f"{'met   ' if holds else 'MISSED'}  {claim}")
    save(figures, args.json)
    return int(not all(figures["targets"].values()))


@asynccontextmanager
async def _reaching(url: str, keys: Sequence[str]) -> AsyncIterator[Target]:
    try:
        base = URL(url).origin()
    except ValueError:
        base = URL()
    if base.scheme not in ("http", "https") or not is_loopback(base.host or ""):
        raise UsageError("--url must be that of a server on this machine: http://127.0.0.1:PORT.")
    async with aiohttp.ClientSession(
        base,
        # A connection that was kept would count as one of the server's sockets.
        connector=aiohttp.TCPConnector(force_close=True, limit=0),
        headers={"Authorization": f"Bearer {keys[0]}"} if keys else {},
        timeout=aiohttp.ClientTimeout(_REQUEST_TIMEOUT_S),
    ) as http:
        try:
            metrics = await _metrics(http)
            if metrics["sayline_calls_active"] or not metrics["sayline_engine_up"]:
                raise UsageError(f"The server at {url} must be ready, and have no calls.")
            _, payloads = await asyncio.to_thread(make_speech, CALLER_RATE)
            gc.freeze()  # a pause to collect would count against the server
            yield Target(http, payloads)
        except aiohttp.ClientResponseError as error:
            advice = " Give --api-key." if error.status == 401 else ""
            raise UsageError(f"The server at {url} answered {error.status}.{advice}") from error
        except CALL_FAILURES as error:
            raise UsageError(f"No server answers at {url}.") from error
