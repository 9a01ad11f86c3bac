import sys

import pytest
import regex

from tests.support.text import said, split


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("## Tip\nYou *shouldn't* panic 🙂", "Tip|You shouldn't panic"),
        ("Title\r\n=====\r\ntext", "Title|text"),
        ("**Bold**, __b__, _it_, ***both*** and ~~gone~~.", "Bold, b, it, both and gone."),
        ("**Done.** Next.", "Done.|Next."),
        ("\x1b[1;32mAll done\x1b[0m now.", "All done now."),
        ("Buy:\n- eggs\n  * milk\n+ [x] tea\n• jam\nand go", "Buy:|eggs|milk|tea|jam|and go"),
        ("1. Boil water\n2. Add tea. Wait.", "1. Boil water|2. Add tea.|Wait."),
        ("> To be\n> > or not", "To be or not"),
        ("One\n\n---\n* * *\nTwo", "One|Two"),
        ('See [the docs](https://a.b/c_(d) "title"), then go.', "See the docs, then go."),
        ("(See [it](u).) ![A cat](data:image/png;base64,AAAA)", "(See it.) A cat"),
        ("Read [this][1] now[^2].[3] Go.\n\n[1]: https://a.b/c", "Read this now.|Go."),
        ("Press [1] or a[0].", "Press 1 or a 0."),
        ("| A | B |\n|:--|--:|\n| x | | y |\nEnd", "A, B|x, y|End"),
        ("Run `a*b _c_` now.", "Run a*b _c_ now."),
        ("Try:\n```py\nprint(1)\n```\nDone.", "Try:|Done."),
        ("Try: ```py\nprint(1)\n```\nDone.\n~~~\nx\n~~~", "Try:|Done."),
        ("Say ```this``` and don`t stop.", "Say this and don't stop."),
        (r"A \*star\* &amp; a&nbsp;gap &#x1F642;", "A *star* & a gap"),
        ('<p>A <b>bo</b>ld <a href="x.y">one</a><br/>two<!-- 3 --></p>', "A bold one|two"),
        ("<tr><td>a</td><td>b</td></tr><tr><td>c</td></tr>", "a, b|c"),
        ("<think>\nHmm.\n</think>\nYes, use <script> tags.", "Yes, use tags."),
        ("Press <Enter> for a List<String>.", "Press Enter for a List String."),
        ("Hi 👨‍👩‍👧 1️⃣ #️⃣ 🇺🇸 👍🏽 ❤️‍🔥 🏴\U000e0067\U000e007f.", "Hi."),
        ("good👍thanks‼", "good thanks!"),
        ("\ufeffa\x00 soft\xadly\tsaid\ud83d", "a softly said"),
        ("No!!!!!!!!", "No!!!"),
    ],
)
def test_only_the_words_are_said(text, spoken):
    assert said(text) == spoken


@pytest.mark.parametrize(
    "text",
    [
        "2 * 3",
        "2*3",
        "a_b",
        "C# and #1",
        "x < y > z",
        "a || b",
        "-5",
        "AT&T",
        "می\u200cروم क्\u200dष",
    ],
)
def test_what_only_looks_like_markup_is_kept(text):
    assert said(text) == text


def test_no_emoji_is_said():
    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    emoji = regex.findall(r"[\p{Extended_Pictographic}\p{Emoji_Presentation}]", everything)
    assert len(emoji) > 2000
    pieces = split(["".join(f"a{one} " for one in emoji)])
    assert set("".join(piece.text for piece in pieces)) == set("a !?")


@pytest.mark.parametrize(
    ("tags", "spoken"),
    [
        ((), "Oh, two fine."),
        (["<laugh>", "[sighs]"], "Oh, <laugh> two [sighs] fine."),
        (None, '<|speed:1.5|>Oh, <laugh> two [sighs] <break time="1s"/> <custom_token_2> fine.'),
    ],
)
def test_tags_are_kept_whole_for_a_model_that_knows_them(tags, spoken):
    text = '<|speed:1.5|>Oh, <laugh> 2 [sighs] <break time="1s"/> <custom_token_2> <b>fine</b>.'
    assert said(text, language="en", tags=tags) == spoken


def test_a_tag_is_given_as_the_model_spells_it_and_waits_for_its_words():
    assert said("Yes.\n\n<SIGH>\n\nNo.", tags=["<sigh>"]) == "Yes.|<sigh> No."
    assert said("<sigh>", tags=["<sigh>"]) == "<sigh>"
