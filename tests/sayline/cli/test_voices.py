import json
import os

import pytest

from sayline.cli.main import main
from tests.support.audio import pitch, tone
from tests.support.servers import run
from tests.support.voices import audio_file
from tts_engine.voices.store import Store

ENTRIES = {
    "ऋतिका": {"ref_audio": "clips/é.wav", "ref_text": "नमस्ते।", "language": "Auto"},
    "echo": {
        "ref_audio": "clips\\b.wav",
        "ref_text": "Hi.",
        "language": "English",
        "chunk_size": 8,
    },
}


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "data")


@pytest.fixture
def voices(store, tmp_path, capsys, monkeypatch):
    """Runs `sayline voices` in a folder with two recordings, and gives all that it printed."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clips").mkdir()
    for name, hz in (("é", 500), ("b", 600)):
        (tmp_path / "clips" / f"{name}.wav").write_bytes(audio_file(tone(1, hz=hz)))

    def command(*args, status=0):
        code = main(["voices", *map(str, args), "--data-dir", str(store.path.parent)])
        printed = "".join(capsys.readouterr())
        assert code == status, printed
        return printed

    return command


def held(store):
    voices = store.read().voices.values()
    return [(v.name, v.text, v.language, pitch(store.recording(v.digest))) for v in voices]


def test_adds_lists_and_removes(voices, store, tmp_path):
    assert "No voice" in voices("list")
    (tmp_path / "words.txt").write_bytes("Grüß dich.\r\n".encode("utf-16"))
    clone = ["--ref-audio", "clips/é.wav", "--ref-text-file", "words.txt"]
    voices("add", "Zoë", *clone, "--language", "de_AT", "--engine", "second")
    voices("add", "old", "--description", "An old man")
    voices("add", "calm", "--base", "old", "--temperature", "0.3", "--seed", "0")
    store.pin("tara", 5)
    assert voices("list").splitlines() == [
        "Zoë\tclone\tref_text='Grüß dich.' language='de-AT' engine='second' duration_s=1.0",
        "old\tdescribed\tdescription='An old man'",
        "calm\tpreset\tbase='old' temperature=0.3 seed=0",
        "tara\tbuilt_in\tseed=5",
    ]
    assert "exists" in voices("add", "calm", "--base", "tara", status=2)
    assert "base of 'calm'" in voices("remove", "old", status=2)
    voices("add", "calm", "--base", "tara", "--replace")
    voices("remove", "old")
    voices("remove", "Zoe\u0308")
    assert list(store.read().voices) == ["calm"]


def test_prints_any_name_on_any_terminal(store):
    narrow = os.environ | {"PYTHONIOENCODING": "ascii", "SAYLINE_DATA_DIR": str(store.path.parent)}
    result = run("voices", "add", "长乐", "--base", "tara", env=narrow)
    assert result.stdout.startswith("Added \\u957f\\u4e50"), result.stderr
    assert list(store.read().voices) == ["长乐"]


def test_says_what_is_wrong(voices, store):
    assert "No such file" in voices("add", "a", "--ref-audio", "gone.wav", status=2)
    assert "the words" in voices("add", "a", "--ref-audio", "clips/b.wav", status=2)
    assert "from 0.0 to 1.0" in voices("add", "a", "--base", "tara", "--top-p", "9", status=2)
    assert "no voice 'caf\\udce9'" in voices("remove", "caf\udce9", status=2)
    assert not store.path.parent.exists()
    store.path.parent.mkdir()
    store.path.write_text("?" * 999)
    assert "is damaged" in voices("list", status=1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_imports_a_file_however_it_was_saved(voices, store, tmp_path, encoding):
    text = json.dumps(ENTRIES, ensure_ascii=False, indent=2)
    (tmp_path / "voices.json").write_text(text, encoding, newline="\r\n")
    assert voices("import", "voices.json") == "Added ऋतिका\nAdded echo\n"
    assert held(store) == [("ऋतिका", "नमस्ते।", None, 500), ("echo", "Hi.", "en", 600)]


def test_importing_again_changes_only_what_it_is_told_to(voices, store, tmp_path):
    (file := tmp_path / "voices.json").write_text(json.dumps(ENTRIES))
    voices("import", file)
    before = store.read()
    assert voices("import", file).count("unchanged") == 2
    file.write_text(json.dumps(ENTRIES | {"echo": {"ref_audio": "clips/é.wav"}}))
    assert "give --replace" in voices("import", file, status=1)
    assert store.read() == before
    assert "Replaced echo, without ref_text" in voices("import", file, "--replace")
    assert held(store)[1] == ("echo", "", None, 500)


def test_finds_a_recording_beside_the_file_or_from_here_but_never_guesses(voices, store, tmp_path):
    entries = {"beside": {"ref_audio": "b.wav"}, "here": {"ref_audio": "clips/é.wav"}}
    (file := tmp_path / "clips" / "voices.json").write_text(json.dumps(entries))
    voices("import", file)
    assert [voice[-1] for voice in held(store)] == [600, 500]
    (tmp_path / "b.wav").write_bytes(audio_file(tone(1, hz=700)))
    assert "give its whole path" in voices("import", file, "--replace", status=1)


def test_imports_the_good_entries_and_explains_each_bad_one(voices, store, tmp_path):
    good = '"ref_audio": "clips/b.wav"'
    bad = [
        ("text", '"clips/b.wav"', "must be of the form"),
        ("bare", "{}", "ref_audio must be the path"),
        ("gone", '{"ref_audio": "gone.wav"}', "'gone.wav' is not a file"),
        ("escaped", '{"ref_audio": "clips\\b.wav"}', "written \\\\"),
        ("url", '{"ref_audio": "https://example.com/a.wav"}', "download it"),
        ("noise", '{"ref_audio": "voices.json"}', "is not audio"),
        ("slip", f'{{{good}, "ref_txt": "Hi."}}', "meant as 'ref_text'"),
        ("again", f"{{{good}, {good}}}", "given twice"),
        ("tongue", f'{{{good}, "language": "Elvish"}}', "not 'Elvish'"),
        ("a/b", f"{{{good}}}", "slash"),
        *[("twin", f"{{{good}}}", "several voices of this name")] * 2,
    ]
    entries = [f'"{name}": {entry}' for name, entry, _ in bad]
    entries.append(f'"fine": {{{good}, "note": "From the podcast"}}')
    (tmp_path / "voices.json").write_text("{" + ",".join(entries) + "}")
    added, *skipped, total = voices("import", "voices.json", status=1).splitlines()
    for line, (name, _, problem) in zip(skipped, bad, strict=True):
        assert line.startswith(f"Skipped {name!r}") and problem in line
    assert added.startswith("Added fine") and total.startswith("12 of 13")
    assert list(store.read().voices) == ["fine"]


@pytest.mark.parametrize(
    "content, problem",
    [
        (b'{\n"a": {"ref_audio": "a.wav"},\n}', "no comma after the last"),
        (b"", "not valid JSON"),
        (b'[{"ref_audio": "a.wav"}]', "voices by name"),
        ('{"Zoë": {}}'.encode("cp1252"), "UTF-8"),
    ],
)
def test_names_the_cause_when_the_whole_file_is_bad(voices, tmp_path, content, problem):
    (tmp_path / "voices.json").write_bytes(content)
    assert problem in voices("import", "voices.json", status=2)
