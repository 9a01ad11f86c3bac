"""Recordings: what lands where, and what a bad disk costs."""

import asyncio
import json
import subprocess
import sys
import threading
import wave
from datetime import UTC, datetime

import numpy as np
import pytest

from media_server.records.files import Batch, Files, RecordingInfo
from media_server.records.track import Track
from sayline.bench.simulators.webrtc_caller import dial
from sayline.settings.options import UsageError
from tests.support.audio import has_click, pitch, sounds, tone
from tests.support.doubles import until
from tests.support.servers import tone_server

RATE = 16000
SOUND = np.full(320, 1000, np.int16)
QUIET = np.zeros(320, np.int16)


def read(folder):
    """The caller, the voice and the timeline."""
    (path,) = folder.glob("*.wav")
    with wave.open(str(path)) as file:
        assert file.getparams()[:3] == (2, 2, RATE)
        frames = np.frombuffer(file.readframes(file.getnframes()), np.int16).reshape(-1, 2)
        assert len(frames) == file.getnframes()
    return *frames.T, list(map(json.loads, path.with_suffix(".jsonl").read_text().splitlines()))


def laid_out(pieces, seconds):
    track = Track(RATE)
    track.add(pieces)
    pcm = np.concatenate([track.take(RATE // 10) for _ in range(seconds * 10)])
    return [(round(start, 2), round(end, 2)) for start, end in sounds(pcm, RATE)]


@pytest.mark.parametrize(
    ("times", "stretches"),
    [
        ([0.02 * n + 0.03 * (n % 3 == 1) for n in range(50)], [(0, 1)]),  # jitter
        ([max(0.02 * n, 0.7 * (n > 10)) for n in range(50)], [(0, 1)]),  # a stall, caught up with
        ([0.02 * n + 2 * (n >= 25) for n in range(50)], [(0, 0.5), (2.5, 3)]),  # muted
    ],
)
def test_a_delay_leaves_audio_whole_and_a_gap_stays_a_gap(times, stretches):
    assert laid_out([(at, SOUND) for at in times], 4) == stretches


@pytest.mark.parametrize("pace", [0.99, 1.01])
def test_a_caller_whose_clock_is_off_stays_aligned(pace):
    pieces = [(0.02 * n * pace, SOUND if n >= 1000 else QUIET) for n in range(1005)]
    assert laid_out(pieces, 21)[0][0] == pytest.approx(20 * pace, abs=0.05)


@pytest.mark.parametrize("rate", [8000, 16000, 24000])
def test_the_two_sides_line_up_at_any_rate(rate, tmp_path):
    def packets(rate, hz, late_s):
        pcm = np.concatenate(
            [np.zeros(rate, np.int16), tone(2, rate, hz), np.zeros(rate, np.int16)]
        )
        return [(0.02 * n + late_s, part.tobytes()) for n, part in enumerate(np.split(pcm, 200))]

    files = Files(tmp_path, RecordingInfo("call_1", "test", datetime.now(UTC), rate))
    sent, heard = packets(rate, 440, 0), packets(RATE, 1000, 0.02)
    for second in range(4):
        part = slice(50 * second, 50 * second + 50)
        files.write(Batch(sent[part], heard[part], [], second + 1, is_last=second == 3))
    files.close()
    caller, voice, _ = read(tmp_path)
    assert (len(voice), pitch(caller, RATE), pitch(voice, RATE)) == (4 * RATE, 1000, 440)
    assert sounds(caller, RATE) + sounds(voice, RATE) == [pytest.approx((1, 3), abs=0.003)] * 2
    assert not has_click(voice, rate=RATE)


async def test_a_call_is_recorded_privately_with_its_events(tmp_path):
    folder = tmp_path / "new" / "recordings"
    async with tone_server(record_dir=str(folder)) as http, dial(http) as caller:
        caller.send("configure", barge_in=False)
        await caller.talk(tone(0.4, RATE, 1000))
        caller.send("say", text="Twelve chars")
        await caller.expect("speech.ended")
    heard, voice, timeline = read(folder)
    assert (pitch(heard, RATE), pitch(voice, RATE)) == pytest.approx((1000, 440), abs=5)
    heading, *events = timeline
    assert (heading["type"], heading["format"], heading["call_id"]) == ("recording", 1, caller.id)
    assert (events[0]["type"], events[-1]["type"]) == ("call.started", "call.ended")
    started, ended = (event for event in events if event["type"].startswith("speech."))
    assert ended["heard_text"] == "Twelve chars"
    assert sounds(voice, RATE)[0][0] == pytest.approx(started["at_ms"] / 1000, abs=0.25)
    assert len(voice) / RATE == pytest.approx(events[-1]["at_ms"] / 1000, abs=0.002)
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [
        0o700,
        0o600,
        0o600,
    ]


CRASH = """
import os, resource, signal, sys
from datetime import UTC, datetime
from pathlib import Path
from media_server.records.files import Batch, Files, RecordingInfo

signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
files = Files(Path(sys.argv[1]), RecordingInfo("call_1", "test", datetime.now(UTC), 16000))
try:
    for n in range(5):
        files.write(Batch([(n, b"\\1\\1" * 16000)], [], [(n, {"type": "tick"})], n + 1))
finally:
    os._exit(0)
"""


@pytest.mark.parametrize(("room", "seconds"), [(10**6, 3.8), (150_001, 1.8)])
def test_the_files_can_be_read_after_a_crash_or_a_full_disk(tmp_path, room, seconds):
    subprocess.run([sys.executable, "-Bc", CRASH, tmp_path, str(room)], check=True, timeout=120)
    _, voice, timeline = read(tmp_path)
    assert len(voice) / RATE == pytest.approx(seconds, abs=0.1)
    assert (voice[100:] == 257).all() and timeline[-1]["type"] == "tick"


async def faults(http):
    text = await (await http.get("/metrics")).text()
    return float(text.split("\nsayline_recording_faults_total ")[1].split()[0])


@pytest.fixture
def short_batches(monkeypatch):
    monkeypatch.setattr("media_server.records.recorder._BATCH_S", 0.04)
    monkeypatch.setattr("media_server.records.recorder.MAX_WAITING_BATCHES", 2)


async def test_a_disk_that_hangs_costs_a_gap_and_not_the_call(tmp_path, monkeypatch, short_batches):
    awake, write, written = threading.Event(), Files.write, []

    def slow(files, batch):
        assert awake.wait(60)
        write(files, batch)
        written.append(batch)

    monkeypatch.setattr(Files, "write", slow)
    async with tone_server(record_dir=str(tmp_path)) as http, dial(http) as caller:
        await until(lambda: faults(http))
        async with dial(http) as unrecorded:
            unrecorded.send("say", text="Hi.")
            await unrecorded.expect("speech.ended", reason="completed")
        caller.send("say", text="Hi.")
        await caller.expect("speech.ended", reason="completed")
        assert await faults(http) == 2
        awake.set()
        await until(lambda: len(written) > 3)
    _, voice, timeline = read(tmp_path)
    gap = next(event for event in timeline if event["type"] == "recording.gap")
    assert gap["duration_ms"] >= 150
    assert len(voice) / RATE == pytest.approx(timeline[-1]["at_ms"] / 1000, abs=0.002)


async def test_a_disk_that_fails_is_reported_once(tmp_path, caplog, short_batches, monkeypatch):
    monkeypatch.setattr("media_server.records.recorder.MAX_WAITING_BATCHES", 512)
    async with tone_server(record_dir=str(tmp_path / "gone")) as http:
        await asyncio.to_thread((tmp_path / "gone").rmdir)
        async with dial(http) as caller:
            await until(lambda: faults(http))
            caller.send("say", text="Hi.")
            await caller.expect("speech.ended", reason="completed")
    assert caplog.text.count("A recording has stopped") == 1


async def test_a_folder_that_cannot_be_made_is_refused_at_the_start(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="--record-dir"):
        async with tone_server(record_dir=str(tmp_path / "file")):
            pass
