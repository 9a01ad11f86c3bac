"""Reads the small tables in which each language's words are kept."""

import re
from collections.abc import Iterable
from typing import NamedTuple


class Name(NamedTuple):
    one: str
    many: str

    @classmethod
    def parse(cls, name: str) -> "Name":
        """From "foot/feet", or from "mile* per hour" with a star for the plural's s."""
        one, _, many = name.strip().partition("/")
        return cls(one.replace("*", ""), many or one.replace("*", "s"))


def _rows(rows: str) -> list[str]:
    return [row.strip() for row in re.split("[;\n]", rows.strip())]


def names(rows: str) -> dict[str, list[Name]]:
    """Each row has the ways to write something, a colon, and its names."""
    split = (row.split(":") for row in _rows(rows))
    return {
        sign: [Name.parse(name) for name in said.split(",")]
        for signs, said in split
        for sign in signs.split()
    }


def pairs(rows: str) -> dict[str, str]:
    """Each row has what is written, a space, and what is said."""
    return {row.partition(" ")[0]: row.partition(" ")[2] for row in _rows(rows) if row}


def any_of(texts: Iterable[str]) -> str:
    """A pattern for the longest of some texts that matches."""
    return f"(?:{'|'.join(map(re.escape, sorted(set(texts), key=lambda t: (-len(t), t))))})"


def either(patterns: str) -> str:
    """One pattern from several that have white space between them, and "_" for a space."""
    return f"(?:{'|'.join(patterns.split()).replace('_', '[ ]') or '(?!)'})"
