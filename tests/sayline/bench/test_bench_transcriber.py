import json

from sayline.cli.main import main
from tests.support.audio_files import write_audio


def test_compares_the_two_windows_on_both_lines(caller_speech, tmp_path):
    write_audio(tmp_path / "a.wav", caller_speech, 16000)
    entry = {"file": "a.wav", "must_contain": ["a question", "an answer"]}
    (tmp_path / "manifest.json").write_text(json.dumps([entry]))
    out = tmp_path / "out.json"
    assert main(["bench", "transcriber", "--turns", str(tmp_path), "--json", str(out)]) == 0
    assert [each["phrases"] for each in json.loads(out.read_text()).values()] == ["1 of 2"] * 4
    assert main(["bench", "transcriber"]) == 2
