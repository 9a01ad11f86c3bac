"""Which call and request the running code works for. Each log line gets these ids."""

from collections.abc import Mapping
from contextvars import ContextVar
from types import MappingProxyType

# Has `call_id`, `request_id`, both or neither. They are one value because calls share a timer,
# which runs in the context of whichever came first: a call replaces all that it finds there.
LOG_IDS: ContextVar[Mapping[str, str]] = ContextVar("log_ids", default=MappingProxyType({}))


def add_log_ids(**ids: str) -> None:
    """For the rest of this task, and those that it starts."""
    LOG_IDS.set({**LOG_IDS.get(), **ids})
