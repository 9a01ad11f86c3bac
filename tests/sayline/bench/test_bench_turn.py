import json

from tests.support.audio import words
from tests.support.servers import run


def test_a_spoken_question_is_heard_and_answered_and_its_stages_are_printed(piper, tmp_path):
    done = run("bench", "turn", "--turns", "1", "--json", tmp_path / "turn.json")
    assert done.returncode == 0, done.stderr
    figures = json.loads((tmp_path / "turn.json").read_text())
    [[asked, *heard]] = figures["transcripts"]
    assert len(set(words(asked)) & set(words(" ".join(heard)))) >= 4
    assert figures["answered"] == 1
    for stage in ("end of turn", "transcript", "first token", "first audio"):
        assert stage in done.stdout
