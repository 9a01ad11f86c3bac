import pytest

from media_server.turns import Cue, Turns

LETTERS = {Cue.STARTED: "<", Cue.TALKING: "t", Cue.STOPPED: ">"}


@pytest.mark.parametrize(
    ("verdicts", "cues"),
    [
        ("#.#.#.#.", ""),
        ("###.....", "<tt>"),
        ("##....##....", "<tt"),
        ("##...#...", "<t>"),
        ("##.....##", "<t><t"),
    ],
)
def test_cues(verdicts, cues):
    turns = Turns(least_speech_ms=200)
    given = [cue for verdict in verdicts for cue in turns.feed(verdict == "#", 100)]
    assert "".join(LETTERS[cue] for cue in given) == cues
