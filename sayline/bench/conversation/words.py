"""Whether a transcript says a phrase or a number, however it spells them."""

import re

_SMALL = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen"),
    "nineteen",
)
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_SPELLINGS = {
    **{word: str(value) for value, word in enumerate(_SMALL)},
    **{word: f"{value}0" for value, word in enumerate(_TENS, 2)},
    "oz": "ounce",
    "ounces": "ounce",
}
_REPEATS = {"double": 2, "triple": 3}


def has_phrase(transcript: str, phrase: str) -> bool:
    """The phrase's words must be whole and in a row, but may be written as one."""
    pattern = " ?".join(map(re.escape, _words(phrase)))
    return bool(re.search(rf"\b{pattern}\b", " ".join(_words(transcript))))


def digits_in(transcript: str) -> str:
    digits, repeats = "", 1
    for word in _words(transcript):
        number = "0" if word in ("oh", "o") else word
        if number.isdecimal():
            digits += number * repeats
        repeats = _REPEATS.get(word, 1)
    return digits


def _words(text: str) -> list[str]:
    """In lower case, without punctuation, and with numbers under a hundred in digits."""
    words: list[str] = []
    previous = ""
    for word in re.findall(r"\d+|[^\W\d_]+", text.casefold()):
        if previous in _TENS and word in _SMALL[1:10]:
            words[-1] = words[-1][0] + _SPELLINGS[word]
        else:
            words.append(_SPELLINGS.get(word, word))
        previous = word
    return words
