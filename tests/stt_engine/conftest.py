import pytest

from stt_engine.whisper import Whisper
from tests.support.audio import tone


@pytest.fixture(scope="package")
def cache(tmp_path_factory):
    """Where converted models go. The hub's files stay where they are."""
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_CACHE", HF_HUB_CACHE)
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield folder / "sayline" / "whisper"


@pytest.fixture(scope="package")
def ear(cache):
    return Whisper("base")


@pytest.fixture
def hum():
    return tone(0.1, 16000)
