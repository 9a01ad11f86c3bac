"""Skeleton."""

from typing import Any


def add_voice_commands(commands: Any) -> None:
    pass
