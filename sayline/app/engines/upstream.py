"""The speech servers that are reached at `--engine-url`."""

from sayline.app.engine_spec import EngineSpec
from sayline_core.fallbacks import Fallbacks
from tts_engine.engine.backend import Backend
from tts_engine.models.upstream.loader import connect


def fetch(spec: EngineSpec, *, download: bool) -> str:
    return "it is on the server at --engine-url; --speak tries it"


def load(spec: EngineSpec, fallbacks: Fallbacks) -> Backend:
    assert spec.engine_url
    voices = {name: fields for each in spec.engine_voices for name, fields in each.items()}
    return connect(
        spec.engine,
        spec.engine_url,
        key=spec.engine_key,
        model=spec.model,
        voices=voices,
        slots=spec.max_streams,
    )
