"""Keeps what people say out of log lines.

Our own log calls pass no text. It could still come in with an exception, which may quote any
input, or with a library's line, whose arguments may be a request's bytes or a key.
"""

import logging
import re
import traceback

PACKAGES = (
    "sayline",
    "signaling",
    "media_server",
    "chat_engine",
    "stt_engine",
    "tts_engine",
    "sayline_core",
)
WITHHELD = "[withheld]"

# In our errors, whatever is quoted follows a colon, a bracket or a quotation mark.
_QUOTATION = re.compile(r"""(: | \(|(?<!\w)['"]).*""", re.DOTALL)
# The messages of these errors describe code, and never the data that it was given.
_IMPERSONAL = (AttributeError, ImportError, IndexError, MemoryError, NameError, TypeError)
_DEVICE_FAULT = re.compile(r"(CUDA|cuDNN|cuBLAS|NCCL|Triton) ")


def shorten_bad_request(record: logging.LogRecord) -> bool:
    """A filter. aiohttp would give a traceback, with the request's bytes, for what is not HTTP."""
    error = record.exc_info and record.exc_info[1]
    if type(error).__module__ == "aiohttp.http_exceptions":
        record.msg, record.args, record.exc_info = "Refused a malformed request", (), None
        record.levelno, record.levelname = logging.WARNING, "WARNING"
    return True


def describe_message(record: logging.LogRecord, *, redacted: bool) -> str:
    """The record's message. A library's arguments are withheld even if text is allowed."""
    if record.name == "asyncio":  # the lines after the first show a task's arguments and result
        return record.getMessage().partition("\n")[0].partition("(")[0]
    is_ours = _is_ours(record.name) or record.name in ("__main__", "py.warnings")
    if is_ours and not redacted:
        return record.getMessage()
    if not (record.args and isinstance(record.args, tuple)):
        return record.getMessage() if is_ours else str(record.msg)
    return str(record.msg) % tuple(_redact(each, is_ours) for each in record.args)


def describe_exception(error: BaseException, *, redacted: bool) -> str:
    """A traceback. A redacted one has every frame and type, but only the harmless messages."""
    if not redacted:
        return "".join(traceback.format_exception(error)).rstrip()
    parts: list[str] = []
    seen: set[int] = set()
    waiting = [error]
    while waiting:
        if id(error := waiting.pop()) in seen:
            continue
        seen.add(id(error))
        frames = "".join(traceback.format_tb(error.__traceback__))
        last_line = f"{type(error).__name__}: {_harmless_part(error)}".removesuffix(": ")
        parts.insert(0, f"Traceback (most recent call last):\n{frames}{last_line}")
        if cause := error.__cause__ or (not error.__suppress_context__ and error.__context__):
            waiting.append(cause)
        if isinstance(error, BaseExceptionGroup):
            waiting += error.exceptions
    return "\nThat led to:\n".join(parts)


def _redact(argument: object, is_ours: bool) -> object:
    if isinstance(argument, BaseException):
        return _harmless_part(argument)
    return argument if is_ours or isinstance(argument, int | float) else WITHHELD


def _harmless_part(error: BaseException) -> str:
    message = str(error)
    if _is_ours(type(error).__module__):
        return _QUOTATION.sub(f" {WITHHELD}", message).replace("  ", " ")
    if isinstance(error, OSError) and error.errno and error.strerror:
        return error.strerror
    if not message or isinstance(error, _IMPERSONAL) or _DEVICE_FAULT.match(message):
        return message
    return WITHHELD


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] in PACKAGES
