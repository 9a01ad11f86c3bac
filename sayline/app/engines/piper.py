"""Piper, whose small voices run on the CPU."""

from sayline.app.engine_spec import EngineSpec
from sayline_core.fallbacks import Fallbacks
from tts_engine.engine.backend import Backend
from tts_engine.models.piper.catalog import find_voices

PIPER_VOICES = "en_US-ljspeech-medium,en_US-john-medium"


def fetch(spec: EngineSpec, *, download: bool) -> str:
    voices = find_voices(spec.model or PIPER_VOICES, download=download)
    return ", ".join(voice.name for voice in voices)


def load(spec: EngineSpec, fallbacks: Fallbacks) -> Backend:
    from tts_engine.models.piper.backend import PiperBackend

    return PiperBackend(find_voices(spec.model or PIPER_VOICES), spec.max_streams)
