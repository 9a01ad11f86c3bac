import pytest

from tests.support.text import drain, said, split
from tts_engine.lexicon import used_in
from tts_engine.text import Reading, Splitter

TERMS = {
    "Nguyen": "win",
    "Nguyễn": "nwin",
    "Nguyen Van": "win vun",
    "win": "victory",
    "Don": "dawn",
    "re": "ray",
    "US": "you ess",
    "Nice": "neece",
    "nice": "nice",
    "C": "see",
    "C++": "see plus plus",
    ".NET": "dot net",
    "Dr. X": "doctor ex",
    "Yahoo! Mail": "yahoo mail",
    "M*A*S*H": "mash",
    "O'Neil": "oh neel",
    "911": "nine one one",
    "Fiver": "$5",
    "a.c|(": r"\1 **b** ``` c",
    "東京": "Tokyo",
    "कम": "come",
}


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("Ask Nguyen, NGUYEN or nguyen.", "Ask win, win or win."),
        ("Nguyen's, Nguyen’ll, **Nguyen**, 'Nguyen'", "win's, win’ll, win, 'win'"),
        ("Nguyens and McNguyen twin", "Nguyens and McNguyen twin"),
        ("Nguyen Van, Nguyen \n Van, Nguyen Vance", "win vun, win vun, win Vance"),
        ("Nguyễn or Nguye\u0302\u0303n", "nwin or nwin"),
        ("We win with Nguyen", "We victory with win"),
        ("Don says we're not to, so don't", "dawn says we're not to, so don't"),
        ("Tell us of the US", "Tell us of the you ess"),
        ("A nice day in Nice", "A nice day in neece"),
        ("C, C++, C++17", "see, see plus plus, see plus plus seventeen"),
        ("Use asp.net or .NET.", "Use asp dot net or dot net."),
        ("See Dr. X. Use Yahoo! Mail.", "See doctor ex.|Use yahoo mail."),
        ("O’Neil likes M*A*S*H", "oh neel likes mash"),
        ("Dial 911. Not 0.911", "Dial nine one one.|Not zero point nine one one"),
        ("It is a Fiver", "It is a five dollars"),
        ("我去東京了。", "我去Tokyo了。"),
        ("कम कमी", "come कमी"),
        ("[Go](http://a.b/Nguyen) on", "Go on"),
    ],
)
def test_a_term_is_respelled_however_the_text_arrives(text, spoken):
    assert said(text, language="en", pronounce=TERMS) == spoken


def test_terms_and_respellings_are_neither_patterns_nor_markup():
    assert said("abc a.c|( on", pronounce=TERMS) == r"abc \1 **b** ``` c on"


def test_a_term_is_said_though_the_voice_cannot_read_its_script():
    latin = frozenset({"Latn"})
    assert said("To 我去東京了 or 東京.", scripts=latin, pronounce=TERMS) == "To Tokyo or Tokyo."


def test_a_term_counts_as_spoken_only_once_all_its_respelling_is():
    text = "Ask Dr. X now."
    (piece,) = split([text], pronounce=TERMS)
    assert piece.text == "Ask doctor ex now."
    assert [text[: piece.locate(chars)] for chars in (10, 12, 13, 18)] == [
        *["Ask "] * 2,
        "Ask Dr. X",
        text,
    ]


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("Thanks, Nguyen.", ["Thanks, win."]),
        ("Dial 911.", ["Dial nine one one."]),
        ("Use Yahoo!", []),
    ],
)
def test_a_stall_releases_a_sentence_unless_it_stops_inside_a_term(text, spoken):
    splitter = Splitter(280, Reading())
    splitter.pronounce(tuple(TERMS.items()))
    splitter.add(text)
    assert [piece.text for piece in drain(splitter, stalled=True)] == spoken


def test_the_terms_that_a_text_may_use():
    assert dict(used_in("DR.  X", tuple(TERMS.items()))) == {"Dr. X": "doctor ex"}
