"""Counts a repeated word in the audio. Whisper loses count after about three, or never stops."""

import re
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from tokenizers.decoders import ByteLevel

from sayline_core.audio.pcm import Samples

# Gives the spectrogram between two places in a text, if it can. None is the audio's start or end.
SoundOf = Callable[[int | None, int | None], Samples | None]

# A digit four times or more, or up to four words three times or more. Three equal digits are left
# alone, as they are too often an amount.
RUN = re.compile(
    r"(?P<digit>\d)(?P=digit){3,}"
    r"|\b(?P<words>\w+(?:[ ,.!?'-]+\w+){0,3}?)(?P<again>[ ,.!?-]+(?P=words)\b){2,}",
    re.IGNORECASE,
)
MAX_REPEATS = 20
# The share of the audio that must give the same count, for that to overrule Whisper's.
_AGREEMENT = 0.55
# The words of a phrase may resemble each other, and so be taken for repeats of the whole.
_PHRASE_AGREEMENT = 0.85

# The spectrogram is made coarse, so that pitch does not matter: four bands, and 20 ms, to a cell.
_BANDS, _FRAMES = 4, 2
# 48 dB, in the units of Whisper's spectrogram.
_RANGE = 1.2
# A patch is about a syllable long. Two matches are at least 140 ms apart.
_PATCH_CELLS = 10
_APART_CELLS = 6
_ALIKE = 0.4


def recounted(tokens: list[str], sound_of: SoundOf, *, looped: bool) -> str:
    """The tokens' text, with runs as long as they were said. `looped` ones never came to an end."""
    text, loop_start = text_of(tokens), None
    if looped:
        *_, last = None, *RUN.finditer(text)
        if last and len(text) - last.end() <= len(last["digit"] or last["again"]):
            text, loop_start = text[: last.end()], last.start()
        else:
            text = text_of(without_loop(tokens))

    def recount(run: re.Match[str]) -> str:
        first, again = run["digit"] or run["words"], run["digit"] or run["again"]
        written = run[0].lower().count(first.lower())
        is_loop = written > MAX_REPEATS or run.start() == loop_start
        # Any other words at either end are left out of the sound.
        start = run.start() if re.search(r"\w", text[: run.start()]) else None
        end = run.end() if re.search(r"\w", text[run.end() :]) else None
        sound = sound_of(start, end)
        count, agreement = (1, 0.0) if sound is None else count_repeats(sound)
        if not first.isalnum() and agreement < _PHRASE_AGREEMENT:
            count = 1
        # A count that is far from Whisper's is of something else, as in "ten thousand" for 10000.
        is_believed = agreement >= _AGREEMENT and max(3, written / 2) <= count <= written + 2
        return first + again * (min(count, MAX_REPEATS) - 1) if is_loop or is_believed else run[0]

    return RUN.sub(recount, text)


def text_of(tokens: list[str]) -> str:
    return str(ByteLevel().decode(tokens)).replace("\N{REPLACEMENT CHARACTER}", "")


def without_loop(tokens: list[str]) -> list[str]:
    """For output that did not end by itself: keep one round of what it ends by repeating."""
    for period in range(1, len(tokens) // 2 + 1):
        end = len(tokens)
        while end > period and tokens[end - 1] == tokens[end - 1 - period]:
            end -= 1
        if len(tokens) - end >= max(period, 3):
            return tokens[:end]
    return tokens


def count_repeats(spectrogram: Samples) -> tuple[int, float]:
    """How often the same sound comes, and the share of the audio that agrees.

    Each loud patch of the spectrogram votes with the number of places that resemble it.
    """
    margins = (0, 0), (_PATCH_CELLS, _PATCH_CELLS + spectrogram.shape[1] % _FRAMES)
    padded = np.pad(spectrogram, margins, "edge")
    cells = padded.reshape(len(padded) // _BANDS, _BANDS, -1, _FRAMES).mean(axis=(1, 3))
    cells = np.maximum(cells, spectrogram.max() - _RANGE)
    levels = cells.mean(axis=0)
    patch_levels = sliding_window_view(levels, _PATCH_CELLS).mean(axis=1)
    loud = patch_levels >= patch_levels.min() + np.ptp(patch_levels) / 2
    # Pauses are raised to the dips between words, so that the first word looks like the others.
    spoken = cells[:, levels >= levels.min() + 0.3 * np.ptp(levels)]
    cells = np.maximum(cells, np.percentile(spoken, 25, axis=1, keepdims=True))
    patches = sliding_window_view(cells, _PATCH_CELLS, axis=1).swapaxes(0, 1)
    shapes = (patches - patches.mean(axis=2, keepdims=True)).reshape(len(patches), -1)
    energies = np.square(shapes).sum(axis=1)
    likeness = 2 * shapes[loud] @ shapes.T / (energies[loud, None] + energies + 1e-9)
    around = np.pad(likeness, ((0, 0), (_APART_CELLS, _APART_CELLS)))
    best_nearby = sliding_window_view(around, 2 * _APART_CELLS + 1, axis=1).max(axis=2)
    matches = np.count_nonzero((likeness > _ALIKE) & (likeness == best_nearby), axis=1)
    votes = np.bincount(np.maximum(matches, 1))
    return int(votes.argmax()), float(votes.max() / votes.sum())
