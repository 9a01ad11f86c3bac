"""Text files, as people's editors save them."""

import json
from pathlib import Path

from sayline.settings.options import UsageError


def read_text_file(path: Path) -> str:
    try:
        return decode_text(path.read_bytes(), str(path))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def decode_text(data: bytes, origin: str) -> str:
    """Any form of Unicode. Older encodings cannot be told apart, and are refused."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(
            f"{origin} is not UTF-8 or UTF-16 text, at line {line}. Save it as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
