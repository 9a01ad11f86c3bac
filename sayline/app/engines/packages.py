"""Checks that the optional packages of an engine are installed, without importing them."""

from collections.abc import Sequence
from importlib.util import find_spec

from sayline_core.errors import ModelError

ORPHEUS_PACKAGES = ("torch", "snac", "safetensors", "tokenizers")


def missing_packages(packages: Sequence[str]) -> list[str]:
    return [name for name in packages if not find_spec(name)]


def require_packages(engine: str, extra: str, packages: Sequence[str]) -> None:
    if missing := missing_packages(packages):
        raise ModelError(
            f"{engine} needs {', '.join(missing)}. Install Sayline with its extra [{extra}], "
            "or use --engine piper."
        )


def require_orpheus_packages() -> None:
    require_packages("Orpheus", "orpheus", ORPHEUS_PACKAGES)
