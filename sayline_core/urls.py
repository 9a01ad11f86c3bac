"""Tells an HTTP URL from other text. It imports nothing heavy, as the options are read with it."""

from urllib.parse import SplitResult, urlsplit


def split_http_url(text: str) -> SplitResult | None:
    try:
        parts = urlsplit(text)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    return parts if sound else None
