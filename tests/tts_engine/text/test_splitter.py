import subprocess
import sys
import tracemalloc

import pytest

from tests.support.audio import words
from tests.support.text import drain, said, split
from tts_engine.text import Piece, Reading, Splitter
from tts_engine.text.markup import Markup

TAGS = ["<laugh>", "<sigh>"]


def started(text, limit=280, **reading):
    splitter = Splitter(limit, Reading(**reading))
    splitter.add(text)
    return splitter


def texts(pieces):
    return [piece.text.strip() for piece in pieces]


@pytest.mark.parametrize(
    "marked",
    [
        "Hello there.| How are you?| Fine!",
        "Dr. Lee paid $3.50 (e.g. at 5 p.m.).| Then she left.",
        'He said "Stop."| Nobody did.',
        '"Really?" she asked.| Yes.',
        '"Stop. Now," he said.| We did (at once. Of course).| Good.',
        "J. R. Smith lives in the U.S. now.| So do I.| Good.",
        "We have a plan B.| Then Dr. Will Smith went to Elm Dr.| It was shut.",
        "Come at 5 p.m. Monday, or at 6 p.m.| We close early.",
        "See No. 5 and fig. 2.| No.| That is all.",
        "Wait... what was that?!| Nothing.",
        "Well . . .| Maybe.",
        "See example.com/a.b for more.| Thanks",
        "sure thing.| let me look",
        "你好。|今天怎么样？|很好",
        "他说：“你好。”|然后走了!|我有3.5元。",
        "「こんにちは。」と言った。|はい。",
        "नमस्ते।| आप कैसे हैं?| ठीक",
        "كيف حالك؟| أنا بخير.| شكرا",
        "Oh no! <sigh>",
        "好。<laugh> <sigh>",
        "Oh no!| <sigh> Not again.| Well. <laugh>",
        "Funny. <laugh>.| Next one.",
        "It is odd.| <3 is what she wrote.",
    ],
)
def test_cuts_at_sentence_ends(marked):
    expected = marked.replace("| ", "|").replace(" . . .", "...")
    assert said(marked.replace("|", ""), tags=TAGS) == expected


def test_a_line_ends_a_piece_unless_it_was_wrapped():
    assert said("A heading\n\nand its text.\nOpen\nShut") == "A heading|and its text.|Open|Shut"
    wrapped = "This line was wrapped by an editor, just before\nMary was\nnamed."
    assert said(wrapped) == wrapped.replace("\n", " ")


def test_each_language_has_its_abbreviations():
    assert said("Am 3. Oktober kommen z. B. Äpfel bzw. Birnen. Gut.", language="de-AT") == (
        "Am dritten Oktober kommen z. B. Äpfel bzw. Birnen.|Gut."
    )


def test_a_german_ordinal_waits_for_its_month_through_a_stall():
    splitter = started("Wir sehen uns am 3.", language="de")
    assert splitter.take(stalled=True, hurried=True) is None
    splitter.add(" Mai.")
    assert texts(drain(splitter, stalled=True)) == ["Wir sehen uns am dritten Mai."]


def test_a_code_is_known_by_words_that_an_early_cut_has_already_taken():
    splitter = started("Here is your confirmation code: 48", language="en")
    assert texts(drain(splitter, hurried=True)) == ["Here is your confirmation code:"]
    splitter.add("21.")
    assert texts(drain(splitter, stalled=True)) == ["four eight two one."]


@pytest.mark.parametrize("text", ["aaaa bbbb cccc 1 234 567 d", "好好好好好好好1234.5好好好"])
def test_a_number_that_is_left_as_written_is_not_cut(text):
    pieces = said(text, limit=45).split("|")
    assert len(pieces) > 1
    assert sum(any(map(str.isdigit, piece)) for piece in pieces) == 1


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("Sure thing.", ["Sure thing."]),
        ("Sure!", ["Sure!"]),
        ("**Sure thing.**", ["Sure thing."]),
        ("Sure thing. 🙂", ["Sure thing."]),
        ("Oh no! <sigh>", ["Oh no! <sigh>"]),
        ("See you at 5 p.m.", ["See you at 5 p.m."]),
        ("Sure (it is open.", ["Sure (it is open."]),
        ("See [this. And", ["See this."]),
        ("你好。", ["你好。"]),
        ("Ask Dr.", []),
        ("At 5 p.", []),
        ("And then", []),
    ],
)
def test_a_stall_releases_only_a_whole_sentence(text, spoken):
    splitter = started(text, tags=TAGS)
    assert splitter.take() is None
    assert texts(drain(splitter, stalled=True)) == spoken


def test_speech_starts_in_a_stall_and_the_tail_is_spoken():
    splitter = started("你好。今天怎么样？")
    assert texts(drain(splitter)) == ["你好。"]
    assert texts(drain(splitter, stalled=True)) == ["今天怎么样？"]
    splitter.add("很好")
    splitter.close()
    assert texts(drain(splitter)) == ["很好"]


def test_what_closes_a_sentence_that_has_gone_is_not_said():
    splitter = started("She left (at five.")
    assert splitter.take(stalled=True)
    splitter.add("). Then he did.")
    splitter.close()
    assert texts(drain(splitter)) == ["Then he did."]


@pytest.mark.parametrize("opener", ["(", "[", '"', "“", "`", "*", "<", "<a "])
def test_a_mark_that_is_never_closed_does_not_hold_speech_up(opener):
    assert started(f"Well {opener}yes. " + "More words " * 6).take().text.endswith("yes.")


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("If you can wait a moment, I will", ["If you can wait a moment,"]),
        ("如果你明天有时间的话，我们", ["如果你明天有时间的话，"]),
        ("Well, I will look it up for you and", []),
        ("If you can wait a moment, I will look.", []),
        ("If you can wait a moment, I will look. It", ["If you can wait a moment, I will look."]),
        ("We will see you here on May 5, 20", []),
        ("We have them in all colours (red, gre", []),
        ("If you can wait a moment,", ["If you can wait a moment,"]),
        ("Shall I look? Or not!", ["Shall I look?", "Or not!"]),
        ("你好。", ["你好。"]),
        ("Sure thing. ", ["Sure thing."]),
        ("Go to example.", []),
        ("Go to example.com/find?", []),
        ('She said "really?', []),
    ],
)
def test_only_a_hurried_listener_gets_a_clause_of_what_is_still_arriving(text, spoken):
    assert texts(drain(started(text), hurried=True)) == spoken
    assert all(piece.text.endswith((".", "?")) for piece in drain(started(text)))


def test_a_voice_that_takes_tags_waits_for_one_that_may_follow_a_sentence():
    assert started("Oh no!", tags=TAGS).take(hurried=True) is None


@pytest.mark.parametrize(
    ("text", "waited_s", "spoken"),
    [
        ("Sure,", 0.01, []),
        ("Sure,", 0.06, ["Sure,"]),
        ("Sure, I can look for you in a", 1, ["Sure,"]),
        ("Then Sat, ", 1, []),
        ("It is 1,", 1, []),
        ("See https:", 1, []),
        ("The people along the river that runs", 0.1, []),
        ("The people along the river that runs", 0.3, ["The people along the river,"]),
        ("The people along the river in", 0.3, []),
        ("The river is very wide", 0.3, []),
        ("I would really like to know what you are doing", 0.3, []),
        ("The bill comes to one hundred and five", 0.3, []),
        ("The number that you need is 4821 today for the", 0.3, []),
        ("go on " * 21 + "up", 0.3, [("go on " * 21).strip() + ","]),
    ],
)
def test_the_slower_the_text_the_less_of_it_is_waited_for(text, waited_s, spoken):
    assert texts(drain(started(text), hurried=True, waited_s=waited_s)) == spoken


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en", "Yes, on Sat, 3 May, 2025 at 9:05 p.m. or Mon, Tue and Wed, for $1,234.50 a night."),
        ("en", "Well, your confirmation code is 4821, and your booking number is 1999."),
        ("en", "We open Mon to Fri from 9 to 5 with Dr. Lee and Mr and Mrs Smith at 12 Elm Dr."),
        ("en", "Sure, write to jo.smith@example.org or see https://example.com/a?b=1 in v1.10.2!"),
        ("de", "Ja, am Mo., 3. Mai oder Di, 4. Mai oder am Freitag, 7. Mai für 1.234,56 €."),
        ("fr", "Oui, le mar., 3 mai à 9h30 pour 1 234,56 € avec M. Dupont."),
    ],
)
def test_no_early_cut_changes_a_word(language, text):
    splitter, pieces = started("", language=language), []
    for char in text:
        splitter.add(char)
        pieces += drain(splitter, hurried=True, waited_s=1)
    splitter.close()
    pieces += drain(splitter)
    assert len(pieces) > 1
    assert words(" ".join(texts(pieces))) == words(said(text, language=language))


def test_a_long_sentence_is_cut_at_a_clause_then_a_word_then_anywhere():
    def first(text):
        return said(text, limit=30).split("|")[0]

    assert first("when it had rained, we all went out again") == "when it had rained,"
    assert first("when it had rained we all went out again") == "when it had rained we all went"
    assert first("x" * 100) == "x" * 30
    assert first("x" + "कि" * 50).endswith("कि")


def test_the_limit_is_on_what_is_said_and_an_amount_is_not_cut():
    text = "That will be $123.45 today."
    assert said(text, limit=64) == text
    assert said(text, limit=64, language="en") == (
        "That will be|one hundred twenty-three dollars and forty-five cents today."
    )
    assert said("**Bold** " * 6, limit=30) == ("Bold " * 6).strip()


def test_text_with_no_punctuation_is_spoken_before_it_ends():
    assert 200 < len(started("word " * 100).take().text) <= 280


def test_a_forced_end_is_spoken_at_once_and_nothing_runs_over_it():
    splitter = started("Ask Dr.")
    splitter.end_piece()
    assert texts(drain(splitter)) == ["Ask Dr."]
    pieces = split(["It is 3", None, "5 **", None, None, "** now", None], language="en")
    assert [(piece.text, piece.start) for piece in pieces] == [
        ("It is three", 0),
        ("five", 7),
        ("now", 11),
    ]


@pytest.mark.parametrize("text", ["", " \n", "... *** 🙂 !!", "---\n```\ncode\n```", "<|a|> <b>"])
def test_text_with_nothing_to_say_gives_no_piece(text):
    assert split([text], tags=None) == split(text, language="en") == []


def test_an_amount_counts_as_spoken_only_once_all_of_it_is():
    text = "Hi. **Pay** $3.50 now. 🙂\n\n---\n"
    splitter = started(text, language="en")
    splitter.close()
    _, piece = splitter.take(), splitter.take()
    assert splitter.finished

    def heard(words):
        return text[: piece.locate(piece.text.index(words) + len(words))]

    assert piece.locate(0) == piece.start == 3
    assert heard("Pay") == "Hi. **Pay"
    assert heard("three dollars") == heard("fifty cent") == "Hi. **Pay** "
    assert heard("cents") == "Hi. **Pay** $3.50"
    assert heard("now.") == text


def test_a_piece_made_by_hand_is_as_written():
    assert [Piece("Hello", 10).locate(chars) for chars in (0, 2, 5)] == [10, 12, 15]


def test_verbatim_text_is_only_split():
    text = "## A  *b* costs $5.| It <x y='1. A'> 🙂\n\n|- c"
    pieces = split(text.replace("|", ""), verbatim=True, language="en")
    assert "|".join(piece.text for piece in pieces) == text


@pytest.mark.parametrize(
    "unit",
    [
        "9 ",
        "好。",
        "да ",
        "! ",
        "\n",
        "(",
        "<b>",
        "](",
        "![](x)",
        "```\n",
        "1\ufe0f\u20e3",
        "a" + "*" * 190,
    ],
)
def test_one_take_reads_a_bounded_part_of_any_text(unit, monkeypatch):
    steps, step = [], Markup._step
    monkeypatch.setattr(Markup, "_step", lambda self: steps.append(1) or step(self))
    splitter = started(unit * (100_000 // len(unit)), language="en", scripts=frozenset())
    splitter.close()
    for _ in range(3):
        steps.clear()
        assert splitter.take() or splitter.finished
        assert len(steps) < 1500


def test_words_after_a_flood_of_marks_or_a_long_listing_are_said():
    assert texts(split(["! " * 7500 + "Hello"])) == ["Hello"]
    listing = "```\n" + "x = 1\n" * 5000 + "```\n"
    assert texts(split([f"One\n{listing}{listing}<b>Two</b>"])) == ["One", "Two"]


def test_text_that_was_taken_is_not_kept():
    splitter, sentence = (
        Splitter(280),
        "This is **one** more sentence, and it is much like the last. ",
    )
    tracemalloc.start()
    for _ in range(100_000 // len(sentence)):
        splitter.add(sentence)
        splitter.take()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 50_000


def test_the_rules_are_loaded_by_warming_up_and_not_by_importing():
    code = """if True:
        import sys, tts_engine.text
        assert tts_engine.text.has_readable_word("Hello", "en")
        assert not {"babel", "regex", "unicode_rbnf"} & set(sys.modules)
        tts_engine.text.warm_up()
        assert "tts_engine.text.english" in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
