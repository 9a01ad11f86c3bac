"""Attaches to a server all that lets an operator see what it is doing."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryFile

from aiohttp import web

from media_server.call.call import Call
from media_server.call.leg import Event
from media_server.call.registry import Calls
from media_server.records.recorder import Recorder
from sayline.settings.options import Settings, UsageError
from sayline_core.logs.setup import logging_without_waiting
from signaling.ops.metrics import Metrics
from signaling.ops.request_log import RequestLog

logger = logging.getLogger(__name__)


@asynccontextmanager
async def running_monitors(
    settings: Settings, calls: Calls, app: web.Application
) -> AsyncIterator[None]:
    """Enter this before `app` starts, and leave it after the calls have closed."""
    async with AsyncExitStack() as stack:
        stack.enter_context(logging_without_waiting())
        metrics = Metrics(calls)
        app.router.add_get("/metrics", metrics.serve)
        RequestLog(calls, metrics.registry).attach(app)
        if settings.log_text:
            calls.on_open.append(_log_what_is_said)
        if settings.record_dir:
            recorder = Recorder(_recordings_folder(settings.record_dir), metrics.registry)
            stack.push_async_callback(recorder.close)
            calls.on_open.append(recorder.attach)
        sampling = asyncio.create_task(metrics.keep_sampling(), name="metrics")
        stack.push_async_callback(asyncio.wait, [sampling])
        stack.callback(sampling.cancel)
        yield


def _log_what_is_said(call: Call) -> None:
    def follow(event: Event) -> None:
        if event["type"] == "speech.ended" and event["heard_text"]:
            logger.info("Said: %s", event["heard_text"], extra={"call_id": call.id})
        elif event["type"] == "caller.transcript":
            logger.info("Heard: %s", event["text"], extra={"call_id": call.id})

    call.keep_watching(follow)


def _recordings_folder(given: str) -> Path:
    folder = Path(given).expanduser()
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"Cannot write in --record-dir {given}: {error.strerror}.") from error
    return folder
