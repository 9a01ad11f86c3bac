import pytest

from tests.support import speech_servers as doubles
from tests.support.contract import Contract


class Upstream(Contract):
    @pytest.fixture
    async def backend(self):
        async with self.double().serving() as server, doubles.connected(server, slots=2) as backend:
            yield backend


class TestOpenAi(Upstream):
    double = doubles.OpenAi


class TestGptSovits(Upstream):
    double = doubles.GptSovits


class TestMaya3(Upstream):
    double = doubles.Maya3
