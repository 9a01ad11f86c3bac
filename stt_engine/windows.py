"""Whisper hears at most 30 s at a time. Long audio is cut where it is quietest."""

from collections.abc import Iterator

from sayline_core.audio.pcm import Pcm, quietest_point
from stt_engine.interface import SAMPLE_RATE

WINDOW_S = 30
# A whole window would take 100 MB more than this, which is a little over a call's longest segment.
_WINDOW = 21 * SAMPLE_RATE
# A cut is sought this far back from a window's end, where any speaker has drawn breath.
_SEARCH = 8 * SAMPLE_RATE
# Longer than the hush inside a word, before a "p" or a "t".
_PAUSE = SAMPLE_RATE // 5
# No window is left shorter than this, since Whisper makes words up for a scrap of sound.
_SHORTEST = 2 * SAMPLE_RATE


def windows(pcm: Pcm) -> Iterator[Pcm]:
    while len(pcm) > _WINDOW:
        end = min(_WINDOW, len(pcm) - _SHORTEST)
        cut = end - _SEARCH + quietest_point(pcm[end - _SEARCH : end], _PAUSE)
        yield pcm[:cut]
        pcm = pcm[cut:]
    yield pcm
