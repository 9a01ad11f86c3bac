"""Temporary files for uploads. They have no name, so they vanish however the server ends."""

import asyncio
import logging
import os
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from time import monotonic
from typing import BinaryIO

from sayline_core.errors import ApiError

logger = logging.getLogger(__name__)

MAX_SPOOL_BYTES = 2**30
# When the spool is full, an upload that has been arriving for this long gives way to a newer one.
SLOW_AFTER_S = 10.0


@asynccontextmanager
async def temporary_file() -> AsyncIterator[BinaryIO]:
    with _storing():
        file = await asyncio.to_thread(tempfile.TemporaryFile)
    try:
        yield file
    finally:
        # Freeing a large file takes several packet times. On a full disk its last flush fails.
        with suppress(OSError):
            await asyncio.shield(asyncio.to_thread(file.close))


async def read_range(file: BinaryIO, start: int, size: int) -> bytes:
    return await asyncio.to_thread(os.pread, file.fileno(), size, start)


@dataclass(eq=False)
class Upload:
    file: BinaryIO
    size: int = 0


class Spool:
    """Bounds the bytes of all uploads together. Each counts only for what it has sent so far."""

    def __init__(self) -> None:
        self._uploads: set[Upload] = set()
        # When each unfinished upload began, oldest first, and the means to end it.
        self._arriving: dict[Upload, tuple[float, asyncio.Timeout]] = {}

    @asynccontextmanager
    async def upload(self) -> AsyncIterator[Upload]:
        async with temporary_file() as file:
            self._uploads.add(upload := Upload(file))
            try:
                yield upload
            finally:
                self._uploads.discard(upload)

    @asynccontextmanager
    async def receiving(self, upload: Upload) -> AsyncIterator[None]:
        """Surrounds all the writes. Raises `TimeoutError` if the upload has to give way."""
        async with asyncio.timeout(None) as timeout:
            self._arriving[upload] = monotonic(), timeout
            try:
                yield
            finally:
                self._arriving.pop(upload, None)

    async def write(self, upload: Upload, data: bytes) -> None:
        while sum(each.size for each in self._uploads) + len(data) > MAX_SPOOL_BYTES:
            self._evict_for(upload)
        upload.size += len(data)
        with _storing():
            await asyncio.to_thread(_append, upload.file, data)

    def _evict_for(self, newcomer: Upload) -> None:
        for upload, (began, timeout) in self._arriving.items():
            if upload is newcomer or monotonic() - began < SLOW_AFTER_S:
                break
            if upload.size:
                timeout.reschedule(0)
                del self._arriving[upload]
                self._uploads.discard(upload)
                return
        raise ApiError("overloaded", "the server holds too many uploads; try again")


def _append(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()


@contextmanager
def _storing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        logger.error("A temporary file cannot be written: %s. Check TMPDIR.", error.strerror)
        raise storage_failed(error) from None


def storage_failed(error: OSError) -> ApiError:
    return ApiError("storage_failed", f"a temporary file cannot be written: {error.strerror}")
