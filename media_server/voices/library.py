"""Skeleton."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from tts_engine.interface import Synthesizer

Library = Synthesizer


@asynccontextmanager
async def open_library(synthesizer: Synthesizer, folder: Path) -> AsyncIterator[Library]:
    yield synthesizer
