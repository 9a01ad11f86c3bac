"""Remembers which ways of running a model have failed, so that the next one is tried."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Fallbacks:
    """`failed` maps the name of each way that was given up to the reason.

    A faulty kernel leaves its process unable to use the GPU, or kills it outright. So a supervised
    worker keeps these in a file and exits after each failure. Its supervisor sees that the file
    has changed, and starts a fresh worker. Without a file, the same process tries the next way.
    """

    def __init__(self, file: Path | None = None) -> None:
        self._file = file
        self.failed: dict[str, str] = {}
        self._trying: list[str] = []
        self._given_up = False
        if file and file.exists():
            self.failed = json.loads(file.read_bytes())

    @classmethod
    def of_worker(cls, socket_path: Path) -> "Fallbacks":
        return cls(socket_path.with_suffix(".fallbacks"))

    @contextmanager
    def trying(self, name: str) -> Iterator[None]:
        """If the process dies inside this block, the next one finds that `name` has failed.

        Blocks may be nested, and then only the innermost is blamed.
        """
        self._trying.append(name)
        self._save()
        try:
            yield
        finally:
            self._trying.pop()
            self._save()

    def give_up(self, name: str, reason: str) -> None:
        """Record the failure. A supervised worker then exits, so this does not return."""
        self.failed[name] = reason
        if self._file:
            self._given_up = True
            self._save()
            sys.exit(1)

    def _save(self) -> None:
        if self._file:
            # A process that has given up may well crash as it exits, which is no new failure.
            suspects = [] if self._given_up else self._trying[-1:]
            failed = self.failed | dict.fromkeys(suspects, "it crashed the worker")
            draft = self._file.with_suffix(".draft")
            draft.write_text(json.dumps(failed))
            draft.replace(self._file)
