import pytest

from stt_engine.whisper.language import choose_language


@pytest.mark.parametrize(
    ("detected", "seconds", "usual", "chosen"),
    [
        ({"ko": 0.4, "en": 0.1}, 1, None, ("en", False)),
        ({"ko": 0.9, "en": 0.1}, 1, None, ("ko", False)),
        ({"de": 0.4, "en": 0.1}, 5, None, ("de", False)),
        ({"de": 0.9, "en": 0.1}, 2, None, ("de", True)),
        ({"en": 0.99, "de": 0.0}, 1, "de", ("de", False)),
        ({"nl": 0.8, "de": 0.2}, 5, "de", ("de", False)),
        ({"en": 0.98, "de": 0.01}, 2, "de", ("en", True)),
    ],
)
def test_a_call_keeps_its_language_unless_the_caller_clearly_changes(
    detected, seconds, usual, chosen
):
    assert choose_language(detected, seconds, usual) == chosen
