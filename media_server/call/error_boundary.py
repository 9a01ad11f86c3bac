"""Goes around a call's work, so that it logs as that call, and a bug ends that call alone."""

from collections.abc import Callable, Mapping

from sayline_core.logs.ids import LOG_IDS


class ErrorBoundary:
    """Left to the transport, a bug would leave the line dead, and nobody told.

    It is entered for every packet, and a generator would take three times as long.
    """

    __slots__ = ("_fail", "_log_ids", "_undo")

    def __init__(self, log_ids: Mapping[str, str], fail: Callable[[Exception], None]) -> None:
        self._log_ids = log_ids
        self._fail = fail

    def __enter__(self) -> None:
        self._undo = LOG_IDS.set(self._log_ids)

    def __exit__(self, kind: object, bug: BaseException | None, trace: object) -> bool:
        try:
            if isinstance(bug, Exception):
                self._fail(bug)
                return True
            return False
        finally:
            LOG_IDS.reset(self._undo)
