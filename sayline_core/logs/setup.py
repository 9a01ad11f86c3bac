"""Logging, set up the same way in every process."""

import json
import logging
import os
import queue
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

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
        fields = {"message": describe_message(record, redacted=not self._allows_text)}
        fields |= LOG_IDS.get()
        fields |= {name: value for name in _IDS if (value := getattr(record, name, None))}
        if record.exc_info and (error := record.exc_info[1]):
            fields["exception"] = describe_exception(error, redacted=not self._allows_text)
        return fields


class TextLines(_Lines):
    """Only the start of a record is in the first column, so that text cannot forge a record."""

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


class _Handler(logging.Handler):
    """Formats a record in the thread that logs it, since its ids are in that thread's context.

    The line goes to a bounded queue while `write_queued` runs, and otherwise to standard error.
    """

    def __init__(self) -> None:
        super().__init__()
        # Unlike `Queue`, this is reentrant, and a finalizer may log in the middle of a `put`.
        self.lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self.is_queueing = False
        self._dropped = 0

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = self.format(record)
        except Exception:  # the usual report of this would print the record's arguments
            text = f"A line from {record.pathname}:{record.lineno} could not be logged"
            line = self.format(logger.makeRecord(logger.name, logging.ERROR, "", 0, text, (), None))
        if not self.is_queueing:
            with suppress(Exception):
                sys.stderr.write(f"{line}\n")
        elif self.lines.qsize() < _MAX_WAITING_LINES:
            self.lines.put(f"{line}\n")
        else:
            self._dropped += 1

    def write_queued(self) -> None:
        """Runs on a thread of its own, until it is given an empty line."""
        while data := self.lines.get().encode(errors="backslashreplace"):
            # `sys.stderr` would hold a lock while the pipe is full, and Python takes that at exit.
            with suppress(OSError):
                while data:
                    data = data[os.write(sys.stderr.fileno(), data) :]
            if self._dropped and self.lines.empty():
                dropped, self._dropped = self._dropped, 0
                logger.warning("%d log lines were dropped, as nothing was reading them", dropped)


def _handler() -> _Handler | None:
    """There is none if a program that embeds this one has set up logging for itself."""
    return next((each for each in logging.root.handlers if isinstance(each, _Handler)), None)


@contextmanager
def logging_without_waiting() -> Iterator[None]:
    """Inside this block, a full pipe or a paused terminal blocks a thread and not the loop."""
    if not (handler := _handler()):
        yield
        return
    writer = threading.Thread(target=handler.write_queued, name="log writer", daemon=True)
    writer.start()
    handler.is_queueing = True
    try:
        yield
    finally:
        handler.lines.put("")
        writer.join(_FLUSH_TIMEOUT_S)
        # If the writer is still blocked, a direct write would keep the process from exiting.
        handler.is_queueing = writer.is_alive()
