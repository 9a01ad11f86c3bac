"""Short-lived tokens that any process with the same secret can check, with nothing stored."""

import hashlib
import hmac
import os
import struct
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20

_MAC_BYTES = 24
# The expiry, and a random id that makes each token unlike any other.
_HEADER = struct.Struct(">Q12s")


@dataclass(frozen=True)
class Token:
    id: str
    payload: bytes
    # In seconds since 1970.
    expires_at: int


class Signer:
    """Signs with one of `secrets` and accepts any. Withdrawing a secret revokes what it signed."""

    def __init__(
        self, secrets: Sequence[str], purpose: str, prefix: str = "", *, encrypts: bool = False
    ) -> None:
        """Unless it `encrypts`, anyone who holds a token can read its payload."""
        self._prefix = prefix
        self._encrypts = encrypts
        self._keys = {
            secret: hmac.digest(_stretch(secret), purpose.encode(), "sha256")
            for secret in secrets or [""]
        }

    def sign(self, payload: bytes, expires_at: int, secret: str | None = None) -> str:
        """The result is safe in a header, a subprotocol or a URL."""
        key = self._keys.get(secret or "") or next(iter(self._keys.values()))
        id = os.urandom(12)
        body = _HEADER.pack(expires_at, id) + self._cipher(key, id, payload)
        return self._prefix + _encode(_mac(key, body) + body)

    def open(self, text: str) -> Token | None:
        """None unless it was signed here. Whether it has expired is for the caller to judge."""
        try:
            data = urlsafe_b64decode(text.removeprefix(self._prefix) + "==")
        except ValueError:
            return None
        mac, body = data[:_MAC_BYTES], data[_MAC_BYTES:]
        matches = [hmac.compare_digest(mac, _mac(key, body)) for key in self._keys.values()]
        if not any(matches) or len(body) < _HEADER.size or self._prefix + _encode(data) != text:
            return None
        expires_at, id = _HEADER.unpack_from(body)
        key = list(self._keys.values())[matches.index(True)]
        return Token(id.hex(), self._cipher(key, id, body[_HEADER.size :]), expires_at)

    def _cipher(self, key: bytes, id: bytes, data: bytes) -> bytes:
        """Encrypts or decrypts, with the token's id as the nonce. The MAC covers the result."""
        if not self._encrypts:
            return data
        chacha = ChaCha20(hmac.digest(key, b"encrypt", "sha256"), bytes(4) + id)
        return Cipher(chacha, None).encryptor().update(data)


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
