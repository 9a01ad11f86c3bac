"""`--engine auto`: Orpheus where it keeps real time, and otherwise Piper with the reason."""

import logging
from collections.abc import Callable

from sayline.preflight.checks import NO_GPU
from sayline_core.errors import ModelError
from sayline_core.fallbacks import Fallbacks
from sayline_core.hub import first_line
from tts_engine.engine.backend import Backend

logger = logging.getLogger(__name__)

_ORPHEUS = "orpheus"
_INSTEAD = "Piper speaks in place of Orpheus."


def orpheus_or_piper(
    obstacle: Callable[[], str | None],
    orpheus: Callable[[], Backend],
    piper: Callable[[], Backend],
    fallbacks: Fallbacks,
) -> Backend:
    """`obstacle` gives the reason not to try Orpheus, if there is one."""
    if _ORPHEUS not in fallbacks.failed:
        if reason := obstacle():
            level = logging.INFO if reason == NO_GPU else logging.WARNING
            logger.log(level, "%s %s", _INSTEAD, reason)
            return piper()
        if backend := _try(orpheus, fallbacks):
            return backend
    cause = fallbacks.failed[_ORPHEUS].rstrip(".")
    line = f"{_INSTEAD} Orpheus was tried, but {cause}. To insist on it, give --engine orpheus."
    logger.warning("%s", line)
    backend = piper()
    backend.fallbacks = [line]
    return backend


def _try(orpheus: Callable[[], Backend], fallbacks: Fallbacks) -> Backend | None:
    """A supervised worker exits on a failure, which gives the card's memory back."""
    try:
        with fallbacks.trying(_ORPHEUS):
            backend = orpheus()
    except ModelError as error:
        reason = f"it could not load: {error}"
    except Exception as error:  # CUDA's and torch's own
        reason = f"it could not load ({type(error).__name__}: {first_line(error)})"
    else:
        if backend.real_time:
            return backend
        reason = (
            f"its measured step is too slow for a call ({backend.setup}). Stop other programs "
            "that use the card, or use a faster one"
        )
        backend.close()
    fallbacks.give_up(_ORPHEUS, reason)
    return None
