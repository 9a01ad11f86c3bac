"""Words that are left out are reported, and nothing else is lost with them."""

import pytest

from tests.support.text import drain, said
from tts_engine.text import Omission, Reading, Reason, Splitter, has_readable_word, scripts_of

ENGLISH = {"language": "en", "scripts": scripts_of("en")}


def finished(parts, **reading):
    splitter = Splitter(280, Reading(**reading))
    for part in parts:
        splitter.end_piece() if part is None else splitter.add(part)
        drain(splitter)
    splitter.close()
    drain(splitter)
    assert splitter.finished
    return splitter


@pytest.mark.parametrize(
    ("language", "scripts"),
    [
        ("en-us", "Latn"),
        ("ru_RU", "Latn Cyrl"),
        ("cmn", "Latn Hani"),
        ("ja", "Latn Hani Hira Kana"),
        ("uz-Cyrl", "Latn Cyrl"),
    ],
)
def test_a_language_has_its_scripts(language, scripts):
    assert scripts_of(language) == set(scripts.split())


@pytest.mark.parametrize("language", [None, "", "auto", "../en", "und"])
def test_an_unknown_language_may_have_any_script(language):
    assert scripts_of(language) is None


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("Hello 你好 world.", "Hello world."),
        ("请用iPhone打开", "iPhone"),
        ("Yes. Привет, как дела? No.", "Yes.|No."),
        ("Say नमस्ते, then go.", "Say, then go."),
        ("It is 20个5", "It is twenty, five"),
        ("A &#20320; café, 5 μm, 2π. Η μέρα", "A café, five micrometers, two π."),
    ],
)
def test_words_in_another_script_are_left_out_and_the_rest_is_said(text, spoken):
    assert said(text, **ENGLISH) == spoken


def test_a_voice_reads_its_own_script_and_latin():
    text = "これはiPhoneのケース、東京。"
    assert said(text, language="ja", scripts=scripts_of("ja")) == text


@pytest.mark.parametrize("divide", [list, lambda text: [text]])
@pytest.mark.parametrize("verbatim", [False, True])
def test_the_splitter_tells_what_it_left_out(divide, verbatim):
    splitter = finished(divide("Hi 你好, you. 再见"), **ENGLISH, verbatim=verbatim)
    assert splitter.omissions == (Omission(Reason.UNREADABLE_SCRIPT, 3, 14, "你好再见"),)
    assert not splitter.said_nothing


def test_a_text_with_nothing_to_say_is_known_once_it_has_finished():
    assert not Splitter(280).said_nothing
    chinese, emoji = finished(["你好。" * 1000], **ENGLISH), finished(["🙂"], **ENGLISH)
    assert chinese.said_nothing and emoji.said_nothing
    assert chinese.omissions == (Omission(Reason.UNREADABLE_SCRIPT, 0, 2999, "你好" * 20),)
    assert emoji.omissions == ()


@pytest.mark.parametrize("fence", ["```", "```python", "~~~"])
def test_what_follows_a_fence_that_never_closes_is_said_at_the_end(fence):
    text = f"Here.\n{fence}\nYour code is 4821"
    assert said(text, language="en") == "Here.|Your code is four eight two one"
    assert finished(text).omissions == ()


def test_a_forced_end_inside_an_unclosed_fence_keeps_its_place():
    splitter = Splitter(280)
    splitter.add("```\nOne")
    splitter.end_piece()
    splitter.add("two")
    assert drain(splitter, stalled=True) == []
    splitter.close()
    assert [(piece.text, piece.locate(3)) for piece in drain(splitter)] == [("One", 7), ("two", 10)]


@pytest.mark.parametrize("hidden", ["```\n" + "x = 1\n" * 2000, "<think>\nHmm", "<!-- Hmm"])
def test_other_markup_that_never_closes_is_reported(hidden):
    splitter = finished(["Hi.\n", hidden])
    assert splitter.omissions == (Omission(Reason.UNCLOSED_MARKUP, 4, 4 + len(hidden)),)


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("Hello", "en", True),
        ("4821", "en", True),
        ("你好，OK", "en", True),
        ("你好", "zh", True),
        ("你好", None, True),
        ("```\nYour code is 4821", "en", True),
        ("你好。", "en", False),
        ("我有2个。", "en", False),
        ("🙂 ...", "en", False),
        ("```\nprint(1)\n```", "en", False),
        ("<laugh>", "en", False),
        ("", "en", False),
    ],
)
def test_whether_a_whole_text_has_a_readable_word(text, language, expected):
    assert has_readable_word(text, language) is expected


def test_a_known_tag_and_verbatim_markup_are_readable():
    assert has_readable_word("<laugh>", "en", tags=["<laugh>"])
    assert has_readable_word("```\nx\n```", "en", verbatim=True)
