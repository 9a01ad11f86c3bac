"""Attaches to a server all that lets an operator see what it is doing."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from media_server.calls import Calls
from sayline.settings import Settings


@asynccontextmanager
async def running_monitors(
    settings: Settings, calls: Calls, app: web.Application
) -> AsyncIterator[None]:
    """Enter this before `app` starts, and leave it after the calls have closed."""
    yield
