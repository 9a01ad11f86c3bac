import pytest

from sayline_core.errors import EngineError
from tests.support.servers import tone_server
from tests.support.speech import ScriptedBackend, leave_phrases_unmade
from tts_engine.interface import Notice


@pytest.fixture(autouse=True)
def no_fixed_phrases(monkeypatch):
    leave_phrases_unmade(monkeypatch)


@pytest.fixture
def backend():
    return ScriptedBackend(
        breaks={"error": EngineError("the model broke on 'breaks'")},
        mute={"notice": Notice("no_audio", "no sound for 'mute'")},
        rambles={"notice": Notice("length_guard", "cut 'rambles' short")},
    )


@pytest.fixture
async def http(backend, caplog):
    async with tone_server(backend) as http:
        try:
            yield http
        finally:
            backend.gate.set()
    assert not [record for record in caplog.get_records("call") if record.exc_info]
