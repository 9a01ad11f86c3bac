"""Logging, set up the same way in every process."""

import json
import logging
import os
import queue
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, TextIO, cast

from sayline_core.logs.ids import LOG_IDS
from sayline_core.logs.redaction import (
    PACKAGES,
    describe_exception,
    describe_message,
    shorten_bad_request,
)

logger = logging.getLogger(__name__)

_IDS = ("call_id", "request_id")
# What a terminal acts on, and whatever besides a newline a reader may take for the end of a line.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_MAX_WAITING_LINES = 10_000
_FLUSH_TIMEOUT_S = 2.0

_options: dict[str, Any] = {"format": "text", "allows_text": False}


def start_logging() -> None:
    """Log to standard error, as text until `choose_logging` says otherwise."""
    logging.basicConfig(handlers=[_Handler()])
    for package in PACKAGES:
        logging.getLogger(package).setLevel(logging.INFO)
    # The hub's client has a handler of its own, and would note each retry. Our error has the cause.
    logging.getLogger("huggingface_hub").propagate = False
    logging.getLogger("huggingface_hub.utils._http").setLevel(logging.ERROR)
    logging.getLogger("aiohttp.server").addFilter(shorten_bad_request)
    choose_logging("text", allows_text=False)


def logging_options() -> dict[str, Any]:
    """The arguments of the latest call of `choose_logging`, for a child process to repeat."""
    return dict(_options)


def choose_logging(format: str, allows_text: bool) -> None:
    _options.update(format=format, allows_text=allows_text)
    if handler := _handler():
        handler.setFormatter((JsonLines if format == "json" else TextLines)(allows_text))
        logging.captureWarnings(format == "json")


class _Lines(logging.Formatter):
    def __init__(self, allows_text: bool) -> None:
        super().__init__()
        self._allows_text = allows_text

    def _fields(self, record: logging.LogRecord) -> dict[str, str]:
        fields = {"message": describe_message(record, discreet=not self._allows_text)}
        fields |= LOG_IDS.get()
        fields |= {name: value for name in _IDS if (value := getattr(record, name, None))}
        if record.exc_info and (error := record.exc_info[1]):
            fields["exception"] = describe_exception(error, discreet=not self._allows_text)
        return fields


class TextLines(_Lines):
    """A record starts in the first column, and nothing else can."""

    def format(self, record: logging.LogRecord) -> str:
        fields = self._fields(record)
        text = f"{self.formatTime(record, '%H:%M:%S')} {record.levelname} {fields['message']}"
        if ids := [fields[name] for name in _IDS if fields.get(name, "") not in text]:
            text += f" [{' '.join(ids)}]"
        if "exception" in fields:
            text += f"\n{fields['exception']}"
        return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text).replace("\n", "\n    ")


class JsonLines(_Lines):
    """A record's `figures`, if it was given any as an `extra`, become fields too."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        source = {"level": record.levelname, "logger": record.name, "pid": record.process}
        figures = getattr(record, "figures", {})
        return json.dumps({"time": time, **source, **self._fields(record), **figures})


class _Handler(logging.StreamHandler):  # type: ignore[type-arg]
    def handleError(self, record: logging.LogRecord) -> None:
        """The usual report would print the record's arguments."""
        with suppress(Exception):
            where = {"msg": f"A line from {record.pathname}:{record.lineno} could not be logged"}
            self.stream.write(
                self.format(logging.makeLogRecord(where | {"levelname": "ERROR"})) + "\n"
            )


def _handler() -> _Handler | None:
    """There is none if a program that embeds this one has set up logging for itself."""
    return next((each for each in logging.root.handlers if isinstance(each, _Handler)), None)


class _Backlog:
    """A stream that never waits. When it is full, lines are dropped and counted."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._dropped = 0
        self._thread = threading.Thread(target=self._pass_on, name="log", daemon=True)
        self._thread.start()

    def write(self, line: str) -> None:
        if self._lines.qsize() < _MAX_WAITING_LINES:
            self._lines.put(line)
        else:
            self._dropped += 1

    def close(self) -> bool:
        """False if the reader has not taken it all."""
        self._lines.put(None)
        self._thread.join(_FLUSH_TIMEOUT_S)
        return not self._thread.is_alive()

    def _pass_on(self) -> None:
        while (line := self._lines.get()) is not None:
            data = line.encode(errors="backslashreplace")
            with suppress(OSError):
                while data:
                    data = data[os.write(self._descriptor, data) :]
            if self._dropped and self._lines.empty():
                dropped, self._dropped = self._dropped, 0
                logger.warning("%d log lines were dropped, as nothing was reading them", dropped)


@contextmanager
def logging_without_waiting() -> Iterator[None]:
    """Meanwhile a full pipe or a paused terminal holds up a thread, and not every call."""
    if not (handler := _handler()):
        yield
        return
    backlog = _Backlog(handler.stream.fileno())
    stream = handler.setStream(cast(TextIO, backlog))
    try:
        yield
    finally:
        if backlog.close():  # or else the next line would keep the process from ending
            handler.setStream(stream)
