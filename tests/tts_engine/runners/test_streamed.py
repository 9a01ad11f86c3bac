import asyncio
import queue
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import pytest

from tests.support.llm import request
from tts_engine.models.orpheus.family import LAYOUT
from tts_engine.runners.interface import NoFrame
from tts_engine.runners.streamed import StreamedRunner


def test_waiting_in_a_servers_queue_is_no_silence(monkeypatch):
    monkeypatch.setattr("tts_engine.runners.streamed._SILENCE_S", 0.5)

    class OneSlot:
        context, frame_pos = 4096, asyncio.Lock()

        async def generate(self, request):
            async with self.frame_pos:
                for _ in range(request.max_frames):
                    await asyncio.sleep(0.05)
                    yield [LAYOUT.ids_at(frame_pos)[1] for frame_pos in range(7)]

    @asynccontextmanager
    async def opening():
        yield OneSlot()

    with closing(StreamedRunner(opening(), LAYOUT, owns_engine=True)) as runner:
        runner.add(request([1], max_frames=20))
        runner.add(queued := request([1], max_frames=1))
        while (stepped := runner.step([queued])) == [NoFrame.NOT_YET]:
            pass
    assert stepped == [[1] * 7]


class Fed:
    """A source whose requests get frames when the test says so."""

    context = 4096

    def __init__(self):
        self._inlets = queue.Queue()

    async def generate(self, request):
        counts, taken, loop = asyncio.Queue(), queue.Queue(), asyncio.get_running_loop()

        def feed(frames):
            loop.call_soon_threadsafe(counts.put_nowait, frames)
            taken.get(timeout=10)

        self._inlets.put(feed)
        while True:
            yield [LAYOUT.ids_at(frame_pos)[1] for frame_pos in range(7)] * await counts.get()
            taken.put(None)

    def next_inlet(self):
        return self._inlets.get(timeout=10)


@pytest.mark.parametrize(
    ("buffered", "waits", "given"),
    [((1, 0), 1, 2), ((1, 1), 0, 2), ((2, 0), 0, 1), ((0, 0), 0, 0)],
    ids=["one is yet to come", "all have come", "one is behind", "none has come"],
)
def test_a_step_waits_for_the_rest_of_a_batch(monkeypatch, buffered, waits, given):
    source, requests, slept = Fed(), [request([1]), request([1])], []

    @asynccontextmanager
    async def opening():
        yield source

    def sleep(seconds):
        slept.append(seconds)
        inlets[1](1)

    monkeypatch.setattr("tts_engine.runners.streamed.time", SimpleNamespace(sleep=sleep))
    with closing(StreamedRunner(opening(), LAYOUT)) as runner:
        inlets = [runner.add(each) and source.next_inlet() for each in requests]
        for feed, frames in zip(inlets, buffered, strict=True):
            feed(frames)
        assert runner.step(requests).count([1] * 7) == given
    assert len(slept) == waits
