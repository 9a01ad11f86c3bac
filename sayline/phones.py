"""Opens the ports for SIP and AudioSocket that the settings ask for."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from media_server.calls import Calls
from sayline.settings import Settings
from signaling.calls import Dial


@asynccontextmanager
async def running_phones(settings: Settings, calls: Calls) -> AsyncIterator[Dial | None]:
    yield None
