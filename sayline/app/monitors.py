"""Attaches the optional monitors to a server: the log of what is said, and the recorder."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryFile

from aiohttp import web

from media_server.call.call import Call
from media_server.call.leg import JsonEvent
from media_server.call.registry import Calls
from media_server.records.recorder import Recorder
from sayline.settings.options import Settings, UsageError
from sayline_core.logs.setup import logging_without_waiting
from signaling.ops.metrics import REGISTRY

logger = logging.getLogger(__name__)


@asynccontextmanager
async def running_monitors(
    settings: Settings, calls: Calls, app: web.Application
) -> AsyncIterator[None]:
    """Enter this before `app` starts, and leave it after the calls have closed."""
    async with AsyncExitStack() as stack:
        stack.enter_context(logging_without_waiting())
        if settings.log_text:
            calls.on_open.append(_log_what_is_said)
        if settings.record_dir:
            recorder = Recorder(_recordings_folder(settings.record_dir), app[REGISTRY])
            stack.push_async_callback(recorder.close)
            calls.on_open.append(recorder.attach)
        yield


def _log_what_is_said(call: Call) -> None:
    def follow(event: JsonEvent) -> None:
        if event["type"] == "speech.ended" and event["heard_text"]:
            logger.info("Said: %s", event["heard_text"], extra={"call_id": call.id})
        elif event["type"] == "caller.transcript":
            logger.info("Heard: %s", event["text"], extra={"call_id": call.id})

    call.events.watch(follow)


def _recordings_folder(given: str) -> Path:
    folder = Path(given).expanduser()
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"Cannot write in --record-dir {given}: {error.strerror}.") from error
    return folder
