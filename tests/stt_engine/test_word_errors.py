import pytest

from stt_engine.word_errors import word_error_rate


@pytest.mark.parametrize(
    ("transcript", "rate"),
    [
        (" please HOLD, the line", 0),
        ("Please fold the line.", 0.25),
        ("Hold the line.", 0.25),
        ("Please do hold the line.", 0.25),
        ("Hold please the line.", 0.5),
        ("", 1),
        ("one two three four five six", 1.5),
    ],
)
def test_changed_missing_and_added_words_each_count_once(transcript, rate):
    assert word_error_rate("Please hold the line.", transcript) == rate
