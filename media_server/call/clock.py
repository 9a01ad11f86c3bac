"""The one clock of a call's timers."""

import asyncio


def now() -> float:
    """The event loop's time, which `asyncio.timeout` and `asyncio.sleep` also go by."""
    return asyncio.get_running_loop().time()
