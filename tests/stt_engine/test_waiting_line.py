import asyncio

import pytest

from stt_engine import waiting_line
from stt_engine.interface import Busy
from stt_engine.waiting_line import FILE_WAIT_S, MAX_WAITING, WaitingLine


class Bench:
    """Work that runs until it is told to finish, on a clock that moves only then."""

    def __init__(self):
        self.line, self.now, self.began, self.tasks = WaitingLine(1, 1), 0, [], {}

    async def add(self, *names, seconds=1):
        async def work(name):
            kind = {"file": "file", "part": "partial"}.get(name[:4], "turn")
            async with self.line.slot(seconds, kind, lambda: self.tasks[name].cancel()):
                self.began.append(name)
                await asyncio.Event().wait()

        self.tasks |= {name: asyncio.create_task(work(name)) for name in names}
        await settle()

    async def finish(self, name=None, after_s=0):
        self.now += after_s
        self.tasks[name or self.began[-1]].cancel()
        await settle()


async def settle():
    for _ in range(4):
        await asyncio.sleep(0)


@pytest.fixture
async def bench(monkeypatch):
    bench = Bench()
    monkeypatch.setattr(waiting_line, "monotonic", lambda: bench.now)
    yield bench
    for task in bench.tasks.values():
        task.cancel()
    await asyncio.wait(bench.tasks.values())


async def test_short_clips_go_before_long_ones_and_files_go_last(bench):
    await bench.add("first", "file 1", "file 2")
    await bench.add("long 1", "long 2", seconds=20)
    await bench.add("short 1", "gone", "short 2")
    await bench.finish("gone")
    for _ in range(6):
        await bench.finish()
    assert bench.began == ["first", "short 1", "short 2", "long 1", "long 2", "file 1", "file 2"]


async def test_steady_short_clips_do_not_starve_a_long_one(bench):
    await bench.add("first")
    await bench.add("long", seconds=10)
    for second in range(6):
        await bench.add(f"short {second}")
        await bench.finish(after_s=1)
    assert bench.began[-2:] == ["short 4", "long"]


async def test_steady_calls_let_one_passage_through_at_a_time_however_slow_it_is(bench):
    await bench.add("first", *(f"file {n}" for n in range(30)), *(f"clip {n}" for n in range(9)))
    for _ in range(6):
        await bench.finish(after_s=FILE_WAIT_S * (2 if "file" in bench.began[-1] else 0.5))
    assert bench.began[1:] == ["clip 0", "file 0", "clip 1", "clip 2", "file 1", "clip 3"]


async def test_files_leave_slots_for_calls_and_wait_while_calls_use_theirs(bench):
    bench.line = WaitingLine(slots=3, spare_slots=2)
    await bench.add("file 1", "file 2", "file 3", "clip 1", "clip 2")
    await bench.finish("file 1")
    await bench.finish("file 2")
    assert bench.began == ["file 1", "file 2", "clip 1", "clip 2"]
    await bench.finish("clip 1")
    assert bench.began[-1] == "file 3"


async def test_a_full_line_refuses_but_files_cannot_fill_it_for_calls(bench):
    await bench.add(*(f"file {n}" for n in range(MAX_WAITING + 2)), "clip")
    assert isinstance(bench.tasks[f"file {MAX_WAITING + 1}"].exception(), Busy)
    await bench.finish()
    assert bench.began == ["file 0", "clip"]


async def test_a_slot_that_is_given_to_work_just_as_it_is_cancelled_is_passed_on(bench):
    async with bench.line.slot(1, "turn"):
        await bench.add("gone", "next")
    await asyncio.sleep(0)
    await bench.finish("gone")
    assert bench.began == ["next"]


async def test_a_partial_transcript_never_waits_and_gives_way_to_a_clip(bench):
    await bench.add("partial 1", "partial 2")
    assert isinstance(bench.tasks["partial 2"].exception(), Busy)
    await bench.add("clip")
    await settle()
    assert bench.tasks["partial 1"].cancelled()
    assert bench.began == ["partial 1", "clip"]


async def test_long_clips_run_with_fewer_beside_them(bench):
    bench.line = WaitingLine(slots=4, spare_slots=1, max_seconds=25)
    await bench.add("longest", seconds=30)
    await bench.add("long 1", "long 2", "long 3", seconds=20)
    assert bench.began == ["longest"]
    await bench.finish(after_s=60)
    await bench.add("short")
    assert bench.began == ["longest", "long 1"]
    await bench.finish("long 2")
    await bench.finish("long 3")
    assert bench.began == ["longest", "long 1", "short"]
