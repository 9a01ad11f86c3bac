import pytest

from tests.support import qwen3_double
from tts_engine.models.qwen3.loader import load


@pytest.fixture
def model(tmp_path, monkeypatch):
    """A model's folder, with the double of the package in place."""
    qwen3_double.install(monkeypatch.setitem, monkeypatch.setattr)
    return qwen3_double.write_model(tmp_path / "model")


@pytest.fixture
def backend(model):
    backend = load(model, 2)
    backend.headroom = None  # it would judge how busy this machine is
    return backend


@pytest.fixture
def package(backend):
    """What the back end has loaded, with no record of the warm-up."""
    package = qwen3_double.FasterQwen3TTS.latest
    package.cloned.clear()
    package.generations.clear()
    return package
