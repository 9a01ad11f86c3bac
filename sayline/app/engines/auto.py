"""`--engine auto`: Orpheus where it keeps real time, and otherwise Piper with the reason."""

import logging
from dataclasses import replace

from sayline.app.engine_spec import EngineSpec
from sayline.app.engines import orpheus, piper
from sayline.preflight.checks import NO_GPU
from sayline_core.errors import ModelError
from sayline_core.fallbacks import Fallbacks
from sayline_core.hub import first_line
from tts_engine.engine.backend import Backend

logger = logging.getLogger(__name__)

_ORPHEUS = "orpheus"
_INSTEAD = "Piper speaks in place of Orpheus."


def load(spec: EngineSpec, fallbacks: Fallbacks) -> Backend:
    if _ORPHEUS not in fallbacks.failed:
        if reason := spec.orpheus_obstacle():
            level = logging.INFO if reason == NO_GPU else logging.WARNING
            logger.log(level, "%s %s", _INSTEAD, reason)
            return piper.load(spec, fallbacks)
        if backend := _try_orpheus(replace(spec, engine="orpheus"), fallbacks):
            return backend
    cause = fallbacks.failed[_ORPHEUS].rstrip(".")
    line = f"{_INSTEAD} Orpheus was tried, but {cause}. To insist on it, give --engine orpheus."
    logger.warning("%s", line)
    backend = piper.load(spec, fallbacks)
    backend.fallbacks = [line]
    return backend


def _try_orpheus(spec: EngineSpec, fallbacks: Fallbacks) -> Backend | None:
    """A supervised worker exits on a failure, which gives the card's memory back."""
    try:
        with fallbacks.trying(_ORPHEUS):
            backend = orpheus.load_after_preflight(spec, fallbacks, needs_gpu=True)
    except ModelError as error:
        reason = f"it could not load: {error}"
    except Exception as error:  # CUDA and torch raise errors of many types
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
