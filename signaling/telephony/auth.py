"""How a carrier shows that a webhook's request is its own."""

import hmac
from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

# Twilio uses the first with an account's auth token, and the second with a shared key.
_TWILIO_HASHES = ("sha1", "sha256")


@dataclass(frozen=True)
class WebhookAuth:
    public_url: str | None
    twilio_auth_token: str | None = field(repr=False)
    secret: str | None = field(repr=False)

    def is_secret(self, given: str) -> bool:
        return self.secret is not None and _same(given, self.secret)

    def is_signature(self, given: str, url: str, form: Iterable[tuple[str, str]]) -> bool:
        """Whether Twilio signed a request for `url` so."""
        if self.twilio_auth_token is None:
            return False
        key = self.twilio_auth_token.encode()
        fields = "".join(name + value for name, value in sorted(set(form)))
        signatures = (
            b64encode(hmac.digest(key, (spelling + fields).encode(errors="replace"), hash)).decode()
            for spelling in _spellings(url)
            for hash in _TWILIO_HASHES
        )
        return any(_same(given, signature) for signature in signatures)


def _same(given: str, known: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), known.encode(errors="replace"))


def _spellings(url: str) -> list[str]:
    """Twilio signs some URLs with their port, and some without."""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return [url]
    if port is None:
        other = f"{parts.netloc}:{443 if parts.scheme == 'https' else 80}"
    else:
        other = parts.netloc.rpartition(":")[0]
    return [url, url.replace(parts.netloc, other, 1)]
