"""Short-lived proofs that any process with the same secret can check, with nothing stored."""

import hashlib
import hmac
import struct
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

_MAC_BYTES = 24
_EXPIRY = struct.Struct(">Q")


@dataclass(frozen=True)
class Signed:
    payload: bytes
    # In seconds since 1970.
    expires_at: int


class Signer:
    """Signs with one of `secrets` and accepts any. Withdrawing a secret revokes what it signed."""

    def __init__(self, secrets: Sequence[str], purpose: str) -> None:
        self._keys = {
            secret: hmac.digest(_stretch(secret), purpose.encode(), "sha256")
            for secret in secrets or [""]
        }

    def sign(self, payload: bytes, expires_at: int, secret: str | None = None) -> str:
        """The result is safe in a header, a subprotocol or a URL. Anyone can read its payload."""
        key = self._keys.get(secret or "") or next(iter(self._keys.values()))
        body = _EXPIRY.pack(expires_at) + payload
        return _encode(_mac(key, body) + body)

    def open(self, text: str) -> Signed | None:
        """None unless it was signed here. Whether it has expired is for the caller to judge."""
        try:
            data = urlsafe_b64decode(text + "==")
        except ValueError:
            return None
        mac, body = data[:_MAC_BYTES], data[_MAC_BYTES:]
        matches = [hmac.compare_digest(mac, _mac(key, body)) for key in self._keys.values()]
        if not any(matches) or len(body) < _EXPIRY.size or _encode(data) != text:
            return None
        return Signed(body[_EXPIRY.size :], *_EXPIRY.unpack_from(body))


@cache
def _stretch(secret: str) -> bytes:
    """Strangers are given signatures, and could otherwise test guesses at the secret quickly."""
    if not secret:
        return b""
    return hashlib.pbkdf2_hmac("sha256", secret.encode(errors="replace"), b"sayline", 100_000)


def _mac(key: bytes, body: bytes) -> bytes:
    return hmac.digest(key, body, "sha256")[:_MAC_BYTES]


def _encode(data: bytes) -> str:
    return urlsafe_b64encode(data).decode().rstrip("=")
