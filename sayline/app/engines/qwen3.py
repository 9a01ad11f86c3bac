"""Qwen3-TTS."""

from sayline.app.engine_spec import EngineSpec
from sayline_core.fallbacks import Fallbacks
from tts_engine.engine.backend import Backend
from tts_engine.models.qwen3 import loader


def fetch(spec: EngineSpec, *, download: bool) -> str:
    return loader.fetch(spec.model or loader.DEFAULT_MODEL, download=download)


def load(spec: EngineSpec, fallbacks: Fallbacks) -> Backend:
    return loader.load(spec.model or loader.DEFAULT_MODEL, spec.max_streams)
