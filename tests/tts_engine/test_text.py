import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tts_engine.text import Splitter, speech_length


def drain(splitter, **options):
    return list(iter(lambda: splitter.take(**options), None))


def split(parts, limit=280):
    splitter, pieces = Splitter(limit), []
    for part in parts:
        splitter.add(part)
        pieces += drain(splitter)
    splitter.close()
    pieces += drain(splitter, stalled=True)
    assert splitter.finished
    return pieces


@pytest.mark.parametrize(
    "sentences",
    [
        ["Hello there.", " How are you?", " Fine!"],
        ["Dr. Lee paid $3.50 (e.g. at 5 p.m.).", " Then she left."],
        ['He said "Stop."', " Nobody did."],
        ['"Really?" she asked.', " Yes."],
        ["J. R. Smith lives in the U.S. now.", " So do I.", " Good."],
        ["Wait... what was that?!", " Nothing."],
        ["See example.com/a.b for more.", " Thanks"],
        ["1. Boil water.", "\n2. Add tea."],
        ["A heading\n\n", "and its text."],
        ["你好。", "今天怎么样？", "很好"],
    ],
)
@pytest.mark.parametrize("arrives", [lambda text: [text], list], ids=["whole", "by character"])
def test_cuts_at_sentence_ends(sentences, arrives):
    assert [piece.text for piece in split(arrives("".join(sentences)))] == sentences


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("Sure thing.", ["Sure thing."]),
        ("你好。", ["你好。"]),
        ("Ask Dr.", []),
        ("sure thing. let me", ["sure thing."]),
        ("And then", []),
    ],
)
def test_a_stall_releases_only_a_whole_sentence(text, spoken):
    splitter = Splitter(280)
    splitter.add(text)
    assert splitter.take() is None
    assert [piece.text for piece in drain(splitter, stalled=True)] == spoken


def test_a_long_sentence_is_cut_at_a_clause_then_a_word_then_anywhere():
    def first(text):
        return split([text], limit=30)[0].text

    assert first("when it had rained, we all went out again") == "when it had rained,"
    assert first("when it had rained we all went out again") == "when it had rained we all "
    assert first("x" * 100) == "x" * 30


def test_text_with_nothing_to_say_gives_no_piece():
    assert split(["... *** 🙂 !!"]) == []
    assert [(piece.text, piece.start) for piece in split(["! " * 7500 + "$5"])] == [("$5", 15000)]


@settings(deadline=None, derandomize=True)
@given(st.lists(st.text('ab C9.,!?\n"你。', max_size=40), max_size=12), st.integers(10, 60))
def test_pieces_fit_and_lose_no_letter(parts, limit):
    text, pieces = "".join(parts), split(parts, limit)
    for piece in pieces:
        assert speech_length(piece.text) <= limit
        assert text[piece.start :].startswith(piece.text)
    spoken = "".join(piece.text for piece in pieces)
    assert [c for c in spoken if c.isalnum()] == [c for c in text if c.isalnum()]


@pytest.mark.parametrize(
    "expected",
    [
        ["Oh no! <sigh>"],
        ["好。<laugh> <sigh> "],
        ["Oh no!", " <sigh> Not again.", " Well. <laugh>"],
        ["Funny. <laugh>.", " Next one."],
        ["Funny. <laugh>", "\n\nNext one."],
        ["It is odd.", " <3 is what she wrote."],
    ],
)
@pytest.mark.parametrize("arrives", [lambda text: [text], list], ids=["whole", "by character"])
def test_a_tag_is_not_a_piece_of_its_own(expected, arrives):
    pieces = split(arrives("".join(expected)))
    assert [piece.text.strip() for piece in pieces] == [text.strip() for text in expected]
