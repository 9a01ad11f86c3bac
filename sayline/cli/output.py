"""The files that commands write."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sayline.settings.options import UsageError


def check_writable(path: Path) -> None:
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"Cannot write {path}: give a file in a folder that you may write to.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
