"""Finds the words in a sentence's phonemes.

espeak joins some words, expands others and weakens most short ones, so its spaces do not tell.
Each word is instead read alone, and those readings are aligned with the sentence.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]

_SILENT = frozenset(" ,.;:!?")
# What pairing two phonemes is worth. Unlike ones count a little, so a weak form stays in its word.
_ALIKE, _UNLIKE = 4, 1


def word_ends(words: Sequence[list[str]], sentence: list[str]) -> Counts:
    """How many of the sentence's phonemes have been spoken as each word's sound ends."""
    words = [word[: _sound_end(word)] for word in words]
    spaced = [phoneme for word in words for phoneme in (*word, " ")][:-1]
    ends = np.cumsum([len(word) + 1 for word in words]) - 1
    before = _scores(spaced, sentence, ends)
    after = _scores(spaced[::-1], sentence[::-1], len(spaced) - ends)[:, ::-1]
    # Where the best alignment passes each word's end; of equals, the last.
    cuts = len(sentence) - np.argmax((before + after)[:, ::-1], axis=1)
    return np.array([_sound_end(sentence[:cut]) for cut in cuts], np.int64)


def _sound_end(phonemes: list[str]) -> int:
    return next((end for end in range(len(phonemes), 0, -1) if phonemes[end - 1] not in _SILENT), 0)


def _scores(first: list[str], second: list[str], lengths: Counts) -> Counts:
    """For each of these beginnings of `first`, its best score against every one of `second`."""
    codes = np.array(second, str)
    worth = {phoneme: np.where(codes == phoneme, _ALIKE, _UNLIKE) for phoneme in set(first)}
    row = np.zeros(len(second) + 1, np.int64)
    rows = dict.fromkeys(lengths.tolist(), row)
    for length, phoneme in enumerate(first, 1):
        row = np.append(0, np.maximum.accumulate(np.maximum(row[1:], row[:-1] + worth[phoneme])))
        if length in rows:
            rows[length] = row
    return np.array([rows[length] for length in lengths.tolist()])
