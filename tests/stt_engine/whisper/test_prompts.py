import pytest

from stt_engine.whisper.prompts import is_respelling

ORDER = "I'd like a drip coffee with a bit of sweetener."


@pytest.mark.parametrize(
    ("plain", "guided", "is_believed"),
    [
        ("Neve.", "Niamh.", True),
        ("Is shove on win there?", "Is Siobhan Nguyen there?", True),
        (ORDER, ORDER.replace("sweetener", "Splenda"), True),
        (ORDER, "Invisalign, amoxicillin, ibuprofen.", False),
        (ORDER, "I'd like a drip.", False),
    ],
)
def test_a_prompt_may_respell_words_but_not_take_their_place(plain, guided, is_believed):
    assert is_respelling(plain, guided) is is_believed
