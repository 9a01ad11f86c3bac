"""Loads the certificate and key of `--tls-cert` and `--tls-key`."""

import ssl
from pathlib import Path

from sayline.settings.options import Settings, UsageError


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
