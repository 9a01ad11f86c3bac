from unittest.mock import Mock

import pytest

from stt_engine.nn.interface import Generation
from stt_engine.whisper.model import Whisper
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
def scripted(ear, monkeypatch):
    """Has the network write the tokens that `write` returns, and gives the clips' encoding."""
    vocabulary = ear._vocabulary

    def script(write, score=-0.5):
        def generate(prompt, most, suppressed, draft):
            describes = vocabulary.symbols[0] not in suppressed
            tokens = write(describes=describes, prompted=prompt[0] != vocabulary.start)
            return Generation([vocabulary.ids[token] for token in tokens], score, 0)

        encoding = Mock(**{"generate.side_effect": generate})
        monkeypatch.setattr(ear, "network", Mock(**{"encode.return_value": encoding}))
        return encoding

    return script


@pytest.fixture
def hum():
    return tone(0.1, 16000)
