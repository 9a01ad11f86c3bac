import gzip
import os
import random
import resource
import signal
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from sayline_core.errors import ApiError
from tests.support.audio import pitch, tone
from tests.support.voices import add
from tts_engine.voices import store as store_module
from tts_engine.voices.store import Store
from tts_engine.voices.voice import MAX_PRESET_DEPTH, Voice

ROOT = Path(__file__).parents[3]


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "my données #1?" / "sayline")


def edit(store, sql):
    with closing(sqlite3.connect(store.path)) as db, db:
        db.execute(sql)


def test_makes_nothing_until_the_first_write_and_then_keeps_it_private(store, tmp_path):
    assert not store.read().voices
    with pytest.raises(ApiError, match="no voice 'ada'"):
        store.remove("ada")
    assert not list(tmp_path.iterdir())
    add(store, "ada", 500)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (store.path.parent, store.path)]
    assert modes == [0o700, 0o600]


def test_opens_a_store_of_format_1(tmp_path):
    frozen = Path(__file__).with_name("format-1.db.gz")  # never to be made again
    (store := Store(tmp_path)).path.write_bytes(gzip.decompress(frozen.read_bytes()))
    add(store, "newer", 700)
    snapshot = store.read()
    digest = "6cc2fa804278c46efdb7b5a24b5ea316c4d286cbec1c7a49a97a18ed58117bf9"
    assert list(snapshot.voices.values())[:3] == [
        Voice("Zoë", "clone", "Grüß dich.", "de", {}, "tone", digest, 12000),
        Voice("长乐", "described", "A calm, low voice"),
        Voice("calm", "preset", "Zoë", None, {"temperature": 0.25, "top_k": 40}),
    ]
    assert snapshot.seeds == {"calm": 2**63 - 1, "tara": 0}
    assert pitch(store.recording(digest)) == 500


def test_replacing_must_be_asked_for_and_keeps_the_place_and_the_seed(store):
    add(store, "ada", 500, seed=7)
    add(store, "bo", 600)
    with pytest.raises(ApiError, match="'ada' exists"):
        add(store, "ada", 700, seed=8)
    add(store, "ada", 800, replace=True)
    snapshot = store.read()
    assert (list(snapshot.voices), snapshot.seeds) == (["ada", "bo"], {"ada": 7})
    assert pitch(store.recording(snapshot.voices["ada"].digest)) == 800
    assert store.read(snapshot) is snapshot


def test_a_removed_voice_leaves_nothing_in_the_file(store):
    add(store, "ada", 500, seed=7, ref_text="My secret words.")
    sample = tone(0.5, hz=500)[:200].tobytes()
    assert sample in store.path.read_bytes()
    store.remove("ada")
    assert not store.read().seeds
    assert sample not in store.path.read_bytes() and b"secret" not in store.path.read_bytes()


def test_presets_keep_their_bases_and_form_no_circle(store):
    add(store, "p0", base="tara")
    for depth in range(1, MAX_PRESET_DEPTH):
        add(store, f"p{depth}", base=f"p{depth - 1}")
    before = store.read()
    with pytest.raises(ApiError, match="'p0' is the base of 'p1'"):
        store.remove("p0")
    with pytest.raises(ApiError, match="p0 -> p1 -> p0"):
        add(store, "p0", base="p1", replace=True)
    with pytest.raises(ApiError, match="me -> me"):
        add(store, "me", base="me")
    with pytest.raises(ApiError, match="8 deep"):
        add(store, "top", base=f"p{MAX_PRESET_DEPTH - 1}")
    with pytest.raises(ApiError, match="8 deep"):
        add(store, "tara", base="leo")
    assert store.read() == before


def test_holds_a_bounded_number(store, monkeypatch):
    monkeypatch.setattr(store_module, "MAX_VOICES", 2)
    monkeypatch.setattr(store_module, "MAX_SEEDS", 1)
    add(store, "a", 500, seed=1)
    with pytest.raises(ApiError, match="1 seeds are pinned"):
        add(store, "b", 500, seed=2)
    add(store, "c", 500)
    with pytest.raises(ApiError, match="there are 2 voices"):
        add(store, "d", 500)
    add(store, "a", 600, seed=3, replace=True)
    assert (list(store.read().voices), store.read().seeds) == (["a", "c"], {"a": 3})


@pytest.mark.parametrize(
    "spoil, problem",
    [
        (lambda s: edit(s, "PRAGMA user_version = 2"), "has format 2.*upgrade"),
        (lambda s: edit(s, "PRAGMA application_id = 0"), "another program's"),
        (lambda s: edit(s, "DROP TABLE seeds"), "is damaged"),
        (lambda s: edit(s, "UPDATE voices SET sampling = '{'"), "is damaged"),
        (lambda s: edit(s, "UPDATE voices SET text = x'00'"), "is damaged"),
        (lambda s: edit(s, "INSERT INTO seeds VALUES ('tara', -1)"), "is damaged"),
        (lambda s: s.path.write_text("These are my notes.\n" * 50), "is damaged"),
        (lambda s: os.truncate(s.path, s.path.stat().st_size - 8192), "is damaged"),
    ],
)
def test_a_file_that_it_cannot_read_is_named_and_left_alone(store, spoil, problem):
    add(store, "ada", 500)
    spoil(store)
    before, again = store.path.read_bytes(), Store(store.path.parent)
    for use in (again.read, lambda: add(again, "bo", 600), lambda: again.pin("ada", 1)):
        with pytest.raises(ApiError, match=f"voices.db.*{problem}") as caught:
            use()
        assert caught.value.code == "storage_failed"
    assert store.path.read_bytes() == before


def test_a_damaged_recording_is_not_cloned(store):
    add(store, "ada", 500)
    data = bytearray(store.path.read_bytes())
    data[-5000] ^= 1
    store.path.write_bytes(data)
    with pytest.raises(ApiError, match="damaged recording of 'ada'"):
        store.recording(store.read().voices["ada"].digest)


def test_says_why_it_cannot_write(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ApiError, match=r"cannot be written: its folder is a file.*--data-dir"):
        add(Store(tmp_path / "file"), "ada", 500)
    with pytest.raises(ApiError, match="cannot be written: Not a directory"):
        add(Store(tmp_path / "file" / "below"), "ada", 500)


def test_a_disk_that_fills_up_loses_nothing(store):
    add(store, "ada", 500)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (store.path.stat().st_size + 8192, limits[1]))
    try:
        with pytest.raises(ApiError, match=r"cannot be written.*free space"):
            add(store, "bo", 600)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    add(store, "cy", 700)
    assert list(Store(store.path.parent).read().voices) == ["ada", "cy"]


# Forks a writer for each line that it is sent, which is quicker than starting a Python for each.
WRITERS = """
import os, signal, sys
from pathlib import Path
from tests.support.voices import add
from tts_engine.voices.store import Store

signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for writer in sys.stdin:
    if os.fork() == 0:
        store, log = Store(Path(sys.argv[1])), open(sys.argv[2] + "/" + writer.strip(), "w", 1)
        print(os.getpid(), flush=True)
        for step in range(50):
            name = f"{writer.strip()}-{step}"
            add(store, name, 100 + 2 * step, seed=step)
            print("added", name, file=log)
            if step % 2:
                print("removing", name, file=log)
                store.remove(name)
                print("removed", name, file=log)
        signal.pause()
"""


def test_writers_that_race_and_are_killed_lose_nothing_acknowledged(store, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    command = [sys.executable, "-c", WRITERS, store.path.parent, logs]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, cwd=ROOT, text=True, bufsize=1, **pipes) as parent:
        mid_write = 0
        for turn in range(200):
            pids, goal = [], _read_all(logs).count("\n") + turn % 12
            try:
                for writer in "abc":
                    parent.stdin.write(f"{writer}{turn}\n")
                    pids.append(int(parent.stdout.readline()))
                # By their progress, so that a busy machine only makes this slower.
                deadline = time.monotonic() + 30
                while _read_all(logs).count("\n") < goal:
                    assert time.monotonic() < deadline
                    time.sleep(0.005)
                time.sleep(random.uniform(0, 0.01))
            finally:
                for pid in pids:
                    os.kill(pid, signal.SIGKILL)
            mid_write += store.path.with_name("voices.db-journal").exists()
            if turn >= 23 and mid_write >= 5:
                break
        assert parent.communicate(timeout=60)[1] == ""

    last = dict(reversed(line.split()) for line in _read_all(logs).splitlines())
    snapshot = store.read()
    assert mid_write >= 5 and {"added", "removed"} <= set(last.values())
    assert {name for name, did in last.items() if did == "added"} <= set(snapshot.voices)
    assert not {name for name, did in last.items() if did == "removed"} & set(snapshot.voices)
    assert set(snapshot.seeds) == set(snapshot.voices)
    for name, voice in snapshot.voices.items():
        step = int(name.split("-")[1])
        assert snapshot.seeds[name] == step
        assert np.array_equal(store.recording(voice.digest), tone(0.5, hz=100 + 2 * step))


def _read_all(folder):
    return "".join(path.read_text() for path in folder.iterdir())
