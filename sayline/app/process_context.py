"""What the media processes of a node share: its HTTP port, its counters and their sockets."""

import socket
import ssl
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
    """One process's."""

    listener: socket.socket
    # Private to this user, and so are the sockets in it.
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
        """Where each process takes what the others pass on."""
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


def url_of(settings: Settings, place: ProcessContext) -> str:
    host, port = place.listener.getsockname()[:2]
    host = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"{'https' if settings.tls_cert else 'http'}://{host}:{port}"


def load_tls(settings: Settings) -> ssl.SSLContext | None:
    if not settings.tls_cert:
        if settings.tls_key:
            raise UsageError("--tls-key needs --tls-cert.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    files = [Path(name).expanduser() for name in (settings.tls_cert, settings.tls_key) if name]
    for file in files:
        if not file.is_file():
            raise UsageError(f"There is no file {file}. Check --tls-cert and --tls-key.")
    try:
        # With no password given, OpenSSL would wait for one at the terminal.
        context.load_cert_chain(files[0], files[-1], password="")
    except ssl.SSLError as error:
        problem = "must be PEM files: a certificate, and its key without a passphrase"
        if error.reason == "KEY_VALUES_MISMATCH":
            problem = "do not belong together"
        raise UsageError(f"--tls-cert and --tls-key {problem}.") from None
    except OSError as error:
        raise UsageError(f"Cannot read --tls-cert or --tls-key: {error.strerror}.") from None
    return context
