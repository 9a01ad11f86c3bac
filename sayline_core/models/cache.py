"""Keeps the converted form of a checkpoint, so that it is converted only once."""

import ctypes
import fcntl
import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from sayline_core.errors import ModelError
from sayline_core.hub import MissingFile, ModelSource, first_line, read_json, reading

logger = logging.getLogger(__name__)


def converted(
    kind: str, version: int, sources: Sequence[Path], convert: Callable[[Path], None]
) -> Path:
    """The folder that `convert` has filled, now or before. A changed source gets a new one."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "sayline" / kind.lower() / _fingerprint(version, sources)
    try:
        if not folder.is_dir():
            _fill(folder, kind, convert)
            ctypes.CDLL(None).malloc_trim(0)  # or the worker would keep the conversion's memory
    except OSError as error:
        raise ModelError(
            f"Could not write the converted {kind} to {folder.parent} ({first_line(error)}). "
            "Make room there, or set XDG_CACHE_HOME."
        ) from error
    return folder


def weight_files(source: ModelSource) -> list[Path]:
    path = either(source, "model.safetensors", "model.safetensors.index.json")
    if path.suffix != ".json":
        return [path]
    with reading(path):
        shards = sorted(set(read_json(path)["weight_map"].values()))
    return [source.file(shard) for shard in shards]


def either(source: ModelSource, usual: str, other: str) -> Path:
    if found := source.cached(usual) or source.cached(other):
        return found
    try:
        return source.file(usual)
    except MissingFile as missing:
        try:
            return source.file(other)
        except MissingFile:
            raise missing from None


def _fill(folder: Path, kind: str, convert: Callable[[Path], None]) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.is_dir():
            return  # another process was first
        logger.info("Converting %s, which is done once", kind)
        partial = folder.with_suffix(".partial")
        partial.mkdir(exist_ok=True)  # a process that was killed leaves it behind
        try:
            convert(partial)
            for file in partial.iterdir():
                with file.open("rb") as written:
                    os.fsync(written.fileno())
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def _fingerprint(version: int, sources: Sequence[Path]) -> str:
    files = [file.resolve() for file in sources]
    marks = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(json.dumps([version, marks]).encode()).hexdigest()[:16]
