"""The contract, for the engines that have no folder of tests of their own."""

import pytest

from sayline_core.errors import Overloaded
from tests.support.contract import Contract, idle
from tests.support.doubles import ToneBackend
from tests.support.llm import make_orpheus
from tests.support.servers import worker_in_process
from tests.support.speaking import speak_whole


@pytest.fixture(scope="module")
def orpheus(tiny):
    return make_orpheus(tiny)


class TestOrpheus(Contract):
    @pytest.fixture
    def backend(self, orpheus):
        return orpheus


class TestPiper(Contract):
    @pytest.fixture
    def backend(self, piper):
        return piper


class TestTones(Contract):
    @pytest.fixture
    def backend(self):
        return ToneBackend(slots=2)


class TestWorker(Contract):
    @pytest.fixture
    async def synthesizer(self):
        async with worker_in_process(ToneBackend(slots=2)) as client:
            yield client
            await idle(client)

    async def test_a_full_engine_makes_one_wait_and_leaving_frees_a_slot(self, synthesizer, wanted):
        """A worker that is not asked to keep a line refuses, so that another can be tried."""
        async with synthesizer.speak(wanted), synthesizer.speak(wanted):
            with pytest.raises(Overloaded, match="2"):
                await speak_whole(synthesizer, wanted, "Hi.")
        await idle(synthesizer)
        assert await speak_whole(synthesizer, wanted, "Hi.")
