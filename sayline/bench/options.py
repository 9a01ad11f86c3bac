"""What the benchmarks' command lines have in common."""

import json
from pathlib import Path
from typing import Any

from sayline.output import writing
from sayline.settings import UsageError
from sayline.values import whole_number


def count(name: str, text: str, most: int = 4096) -> int:
    try:
        return whole_number(1, most)(text)
    except ValueError as error:
        raise UsageError(f"{name} {error}.") from None


def save(figures: dict[str, Any], path: Path | None) -> int:
    if path:
        with writing(path):
            path.write_text(json.dumps(figures, indent=2) + "\n")
    return 0
