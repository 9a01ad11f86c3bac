"""What the media processes of a node share: its HTTP port, its counters and their sockets."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from sayline.settings.options import Settings, UsageError
from sayline_core.peers import family_of
from sayline_core.shared_counters import SharedCounters

BACKLOG = 1024


@dataclass(frozen=True)
class ProcessContext:
    """One media process's view of what the node's processes share."""

    listener: socket.socket
    # Only this user can enter the folder, which protects the sockets in it.
    folder: Path
    counters: SharedCounters

    @classmethod
    def of(
        cls, settings: Settings, listener: socket.socket, folder: Path, index: int
    ) -> "ProcessContext":
        file = folder / "counters" if settings.processes > 1 else None
        return cls(
            listener, folder, SharedCounters(len(settings.api_key), settings.processes, index, file)
        )

    @property
    def index(self) -> int:
        return self.counters.row

    @property
    def sockets(self) -> list[Path]:
        """The Unix socket on which each process takes the requests that the others forward."""
        return [self.folder / f"media-{index}" for index in range(self.counters.rows)]


@contextmanager
def first_process_context(settings: Settings) -> Iterator[ProcessContext]:
    family = family_of(settings.host)
    address = settings.host, settings.port
    try:
        listener = socket.create_server(address, family=family, backlog=BACKLOG)
    except OSError as error:
        raise cannot_listen(error) from error
    with listener, TemporaryDirectory(prefix="sayline-") as folder:
        yield ProcessContext.of(settings, listener, Path(folder), 0)


def cannot_listen(error: OSError) -> UsageError:
    return UsageError(
        f"Cannot listen: {error.strerror}. Check --host, --port, --rtc-host and --rtc-port."
    )


def url_of(settings: Settings, context: ProcessContext) -> str:
    host, port = context.listener.getsockname()[:2]
    host = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"{'https' if settings.tls_cert else 'http'}://{host}:{port}"
