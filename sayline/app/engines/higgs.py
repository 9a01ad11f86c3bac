"""Higgs Audio v2."""

from sayline.app.engine_spec import EngineSpec
from sayline.app.engines.packages import require_packages
from sayline_core.fallbacks import Fallbacks
from sayline_core.hub import ModelSource
from tts_engine.engine.backend import Backend
from tts_engine.models.higgs import DEFAULT_CODEC, DEFAULT_MODEL, PACKAGES


def fetch(spec: EngineSpec, *, download: bool) -> str:
    require_packages("Higgs", "higgs", PACKAGES)
    from tts_engine.models.higgs import loader

    return loader.fetch(*_sources(spec, download=download))


def load(spec: EngineSpec, fallbacks: Fallbacks) -> Backend:
    require_packages("Higgs", "higgs", PACKAGES)
    from tts_engine.models.higgs import loader

    return loader.load(*_sources(spec, download=True), spec.max_streams, spec.max_bytes)


def _sources(spec: EngineSpec, *, download: bool) -> tuple[ModelSource, ModelSource]:
    model, codec = spec.model or DEFAULT_MODEL, spec.codec or DEFAULT_CODEC
    return ModelSource(model, download), ModelSource(codec, download)
