"""Which call and request the running code works for. Each log line gets these ids."""

from collections.abc import Mapping
from contextvars import ContextVar
from types import MappingProxyType

# Has `call_id`, `request_id`, both or neither. They are one value so that a call can replace all
# that it finds there: a socket that calls share runs in the context of whichever came first.
LOG_IDS: ContextVar[Mapping[str, str]] = ContextVar("log_ids", default=MappingProxyType({}))


def add_log_ids(**ids: str) -> None:
    """Add ids to the later log lines of this task, and of the tasks that it starts."""
    LOG_IDS.set({**LOG_IDS.get(), **ids})
