"""Checks a dictated number a group at a time.

In a long string of digits Whisper drops some, above all where one is repeated across a pause, or
goes on for one more. In one group it keeps count, but with so little context it mishears more. So
the groups' reading is believed only where it restores digits, or lacks just the last.
"""

import re
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from sayline_core.audio.pcm import Samples
from stt_engine.nn.interface import FRAMES_PER_S

_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
# After this, Whisper writes digits singly if they were said so, and "two hundred" as it was said.
_ENGLISH_PROMPT = ", ".join(_NAMES).capitalize() + "."
_OTHER_PROMPT = ", ".join("0123456789") + "."
_DIGIT = rf"\b(?:[0-9]|{'|'.join(_NAMES)})\b"
_SINGLE_DIGITS = re.compile(rf"{_DIGIT}(?:[ ,.-]+{_DIGIT})*", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9](?:[ ,.-]{0,2}[0-9]){5,}")
# With a decimal mark, a sign or a unit, the digits' places have a meaning that groups would lose.
_QUANTITY = re.compile(
    r"(?<![0-9][.,-])\b[0-9]+[.,][0-9]+\b(?![.,-][0-9])"
    r"|,[0-9]{3}\.[0-9]|\.[0-9]{3},[0-9]|[0-9] ?[%€]"
)
_MAX_GROUPS, _MAX_RESTORED = 6, 2
_PAUSE_FRAMES, _MARGIN_FRAMES = round(0.4 * FRAMES_PER_S), round(0.2 * FRAMES_PER_S)
# 30 dB, in the units of Whisper's spectrogram.
_QUIET_BELOW_PEAK = 0.75


def with_groups_checked(
    text: str, spectrogram: Samples, language: str, read: Callable[[Samples, str], str]
) -> str:
    """`read` transcribes a part of the spectrogram, after a prompt."""
    numbers = list(_NUMBER.finditer(text))
    if len(numbers) != 1 or not 1 < len(groups := _groups(spectrogram)) <= _MAX_GROUPS:
        return text
    prompt = _ENGLISH_PROMPT if language == "en" else _OTHER_PROMPT
    readings = [read(group, prompt) for group in groups]
    found = list(filter(None, map(_single_digits, readings)))
    [number] = numbers
    written, counted = re.sub("[^0-9]", "", number[0]), "".join(found)
    # A "one" or a "2" among the other words is no part of the number.
    has_other_digits = re.search(f"[0-9]|{_DIGIT}", _NUMBER.sub("", text), re.IGNORECASE)
    if counted == written or has_other_digits or not _is_correction(written, counted):
        return text
    before, after = text[: number.start()], text[number.end() :]
    # A word that only the groups have, such as "oh" or "double", may stand for the missing digits.
    has_uncounted_words = _count_words(*readings) - len(counted) > _count_words(before, after)
    if _QUANTITY.search(text) or (len(counted) < len(written) and has_uncounted_words):
        return text
    return before + " ".join(found) + after


def _count_words(*texts: str) -> int:
    return len(re.findall(r"\w+", " ".join(texts)))


def _groups(spectrogram: Samples) -> list[Samples]:
    levels = spectrogram.max(axis=0)
    loud = np.flatnonzero(levels > levels.max() - _QUIET_BELOW_PEAK)
    pauses = np.flatnonzero(np.diff(loud) > _PAUSE_FRAMES)
    cuts = [0, *(loud[pauses + 1] - _MARGIN_FRAMES), len(levels)]
    return [spectrogram[:, start:end] for start, end in pairwise(cuts)]


def _single_digits(text: str) -> str:
    """The longest run of them."""
    runs = (re.findall(r"\w+", run.lower()) for run in _SINGLE_DIGITS.findall(text))
    words: list[str] = max(runs, key=len, default=[])
    return "".join(word if word.isdigit() else str(_NAMES.index(word)) for word in words)


def _is_correction(written: str, counted: str) -> bool:
    rest = iter(counted)
    restores = all(digit in rest for digit in written)
    return (restores and len(counted) <= len(written) + _MAX_RESTORED) or counted == written[:-1]
