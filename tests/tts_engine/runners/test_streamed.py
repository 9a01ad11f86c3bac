import asyncio
from contextlib import asynccontextmanager, closing

from tests.support.llm import request
from tts_engine.orpheus.family import LAYOUT
from tts_engine.runners.streamed import StreamedRunner
from tts_engine.token_runner import NoFrame


def test_waiting_in_a_servers_queue_is_no_silence(monkeypatch):
    monkeypatch.setattr("tts_engine.runners.streamed._SILENCE_S", 0.5)

    class OneSlot:
        context, slot = 4096, asyncio.Lock()

        async def generate(self, request):
            async with self.slot:
                for _ in range(request.max_frames):
                    await asyncio.sleep(0.05)
                    yield [LAYOUT.slot_ids(slot)[1] for slot in range(7)]

    @asynccontextmanager
    async def opening():
        yield OneSlot()

    with closing(StreamedRunner(opening(), LAYOUT, owns_engine=True)) as runner:
        runner.add(request([1], max_frames=20))
        runner.add(queued := request([1], max_frames=1))
        while (stepped := runner.step([queued])) == [NoFrame.NOT_YET]:
            pass
    assert stepped == [[1] * 7]
