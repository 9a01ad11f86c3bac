import numpy as np
import pytest

from stt_engine.whisper.digit_groups import with_groups_checked

THREE_GROUPS = np.tile(np.repeat([1.0, -1.0], 80), (80, 3))


@pytest.mark.parametrize(
    ("whole", "groups", "text"),
    [
        (
            "It's 5, 1, 6, 6, 0, 4.",
            ["It's five, one, six.", "Six, six.", "0, 4"],
            "It's 516 66 04.",
        ),
        ("201-7745", ["Two, zero, one.", "Seven.", "Four, five."], "201-7745"),
        ("2, 0, 1, 7, 4, 5, 1", ["Two, zero, one.", "Seven.", "Four, five."], "201 7 45"),
        ("201 345 6", ["Two, zero, one.", "Three, four, five.", "Six, two."], "201 345 62"),
        ("201-345-67", ["Two, zero, one.", "Three, four, nine.", "Six, seven."], "201-345-67"),
        ("201-345-67", ["Two, zero, one.", "Bye.", "Six, seven."], "201-345-67"),
        ("250,000", ["Two hundred", "and fifty", "thousand"], "250,000"),
        ("250,000", ["200", "50", "1,000"], "250,000"),
        ("415-550-0134", ["Four, one, five.", "5, 5, 0", "Oh, one, three, four."], "415-550-0134"),
        ("415-555-5123", ["Four, one, five.", "Triple five.", "5, 1, 2, 3"], "415-555-5123"),
        ("It's 0.00125", ["It's", "zero point zero, zero", "1, 2, 5"], "It's 0.00125"),
        ("3.14159", ["3.1, 4", "1, 5", "9, 9"], "3.14159"),
        ("1,234.56", ["1, 2, 3, 4", "5, 6", "6"], "1,234.56"),
        ("201.345.6", ["2, 0, 1", "3, 4, 5", "6, 2"], "201 345 62"),
        ("One is 201345", ["One is", "2, 0, 1", "3, 4, 5"], "One is 201345"),
    ],
)
def test_the_groups_restore_digits_and_change_none(whole, groups, text):
    readings = iter(groups)
    assert with_groups_checked(whole, THREE_GROUPS, "en", lambda *_: next(readings)) == text
