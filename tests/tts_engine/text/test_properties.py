"""What holds for any text, however it arrives."""

import re
from itertools import pairwise

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.text import drain, split
from tts_engine.text import Reading, Splitter, speech_length
from tts_engine.text.wording import LANGUAGES

FRAGMENTS = [
    *"""a I x The then word Hello Dr. e.g. p.m. No. U.S. St. etc. May km USD pm th v
    0 1 3 12 50 1999 000 555-1234 3.50 1,000 5/6/2024 10:30 ½ ² ٣ $ € % ° + - – = / @ ^ '
    . . ! ? ... , ; : 。 ， । ؟ ( ) [ ] " “ ” « » ]( ![ [^1] [x] [1]: http:// a.com
    * ** _ ~~ ~~~ ` ``` # ## | || --- > \\ & &amp; &#49; &nbsp; < > <b> </p> <br/> <td> </td> <a
    <laugh> <Enter> <|emotion:joy|> <| |> <!-- --> <think> </think> [sighs]
    Uhr am h 1er S-H-A code μ Ωμ
    你好 नमस्ते 🙂 \u200d \ufe0f \u20e3 • \x00 \ufdd0 \ufdd1 \ud800""".split(),  # noqa: SIM905
    *[" "] * 24,
    *["\n"] * 6,
    *["\n\n", "\r\n", "\t", "\f", "\n- ", "\n1. ", "! " * 110, "<b>" * 90, "so on " * 30],
]
# An index shrinks as well as a choice does, and a string of them is drawn many times faster.
texts = st.binary(min_size=5, max_size=60).map(
    lambda picks: "".join(FRAGMENTS[pick % len(FRAGMENTS)] for pick in picks)
)
limits = st.sampled_from([10, 40, 280])
readings = st.sampled_from(
    [
        {},
        {"language": "en", "tags": ["<laugh>"]},
        {"language": "en", "tags": None},
        {"language": "de"},
        {"language": "fr", "scripts": frozenset({"Latn"})},
        {"language": "hi", "scripts": frozenset({"Deva"})},
        {"verbatim": True},
    ]
)
seeded = settings(
    max_examples=200, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)


def divide(text, random):
    cuts = sorted(random.choices(range(len(text) + 1), k=len(text) // 4))
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def positions(piece):
    return [piece.locate(chars) for chars in range(len(piece.text) + 1)]


def check_spans(pieces, text, limit):
    places = [place for piece in pieces for place in positions(piece)]
    assert places == sorted(places)
    assert all(0 <= place <= len(text) for place in places)
    for piece in pieces:
        assert any(map(str.isalnum, piece.text))
        assert speech_length(piece.text) <= limit
        assert not {"\ufdd0", "\ufdd1"} & set(piece.text)


@seeded
@given(st.lists(texts, min_size=1, max_size=2), limits, readings, st.randoms(use_true_random=True))
def test_how_text_arrives_changes_nothing(stretches, limit, reading, random):
    def outcome(divided):
        parts = [part for stretch in stretches for part in (*divided(stretch), None)]
        return [(piece.text, positions(piece)) for piece in split(parts, limit, **reading)]

    whole = outcome(lambda text: [text])
    assert outcome(list) == whole
    assert outcome(lambda text: divide(text, random)) == whole


@seeded
@given(texts, readings, st.randoms(use_true_random=False))
def test_nor_does_it_with_any_parts_of_the_text_as_terms(text, reading, random):
    terms = {term[:20]: random.choice(FRAGMENTS) for term in divide(text, random)[::3]}
    whole, streamed = (split(parts, pronounce=terms, **reading) for parts in ([text], text))
    assert whole == streamed
    check_spans(whole, text, 280)


@seeded
@given(texts, texts, limits, readings)
def test_spans_are_in_order_and_respect_a_forced_end(first, second, limit, reading):
    splitter = Splitter(limit, Reading(**reading))
    splitter.add(first)
    splitter.end_piece()
    splitter.add(second)
    splitter.close()
    pieces = drain(splitter)
    assert splitter.finished
    check_spans(pieces, first + second, limit)
    assert [p.text for p in pieces] == [
        p.text for p in split([first, None, second], limit, **reading)
    ]
    for piece in pieces:
        assert piece.start >= len(first) or piece.locate(len(piece.text) - 1) <= len(first)
    if pieces and limit == 280:
        assert positions(pieces[-1])[-1] == len(first + second)


@seeded
@given(texts, limits, readings, st.randoms(use_true_random=True))
def test_stalls_and_hurry_keep_spans_in_order(text, limit, reading, random):
    splitter, pieces = Splitter(limit, Reading(**reading)), []
    for part in divide(text, random):
        splitter.add(part)
        stalled, hurried = random.random() < 0.5, random.random() < 0.5
        pieces += drain(splitter, stalled=stalled, hurried=hurried, waited_s=random.random())
    splitter.close()
    pieces += drain(splitter)
    assert splitter.finished
    check_spans(pieces, text, limit)


@seeded
@given(st.text('ab C9.,!?\n"(你。', max_size=200), limits, st.randoms(use_true_random=True))
def test_no_letter_is_lost_and_each_is_located_where_it_was_written(text, limit, random):
    splitter, pieces = Splitter(limit), []
    for part in divide(text, random):
        splitter.add(part)
        pieces += drain(splitter, stalled=random.random() < 0.3, hurried=True, waited_s=1)
    splitter.close()
    letters = [
        (letter.group(), piece.locate(letter.start()))
        for piece in pieces + drain(splitter)
        for letter in re.finditer(r"\w", piece.text)
    ]
    assert [re.search(r"\w", text[at:]).span() for _, at in letters] == [
        (letter.start() - at, letter.end() - at)
        for letter, (_, at) in zip(re.finditer(r"\w", text), letters, strict=True)
    ]
    assert [letter for letter, _ in letters] == re.findall(r"\w", text)


@seeded
@given(texts, st.sampled_from(LANGUAGES))
def test_a_language_that_has_rules_is_left_with_no_digit(text, language):
    assert not re.search(r"\d", "".join(piece.text for piece in split([text], language=language)))


@seeded
@given(texts)
def test_verbatim_pieces_are_the_text_itself(text):
    text = re.sub("[\ufdd0\ufdd1]|(! ){9,}|(<b>){9,}", "", text)
    for piece in split([text], verbatim=True, language="en"):
        assert piece.text in text[piece.start : piece.locate(len(piece.text))]
