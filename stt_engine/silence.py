"""Tells a muted microphone from a quiet caller. Whisper makes up words for the first."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sayline_core.audio.pcm import Pcm, Samples
from stt_engine.interface import SAMPLE_RATE

# A frame holds whole periods of mains hum, at 50 Hz or at 60 Hz.
_FRAME = SAMPLE_RATE // 10
_TAPER = np.hanning(_FRAME).astype(np.float32)
# The bins from 200 Hz to 1.2 kHz hold most of a voice, and little of any offset, hum or hiss.
_SPEECH_BAND = slice(20, 120)
_INAUDIBLE_DBFS = -80
_FAINT_DBFS = -42
# Hum and hiss are steady. A word rises above them by this much, and for longer than a click.
_RISE_DB = 4
_WORD_FRAMES = 3
_STEADY_FRAMES = 16
# The spectra of a long recording would otherwise take hundreds of megabytes.
_FRAMES_AT_ONCE = 100


def is_silent(pcm: Pcm) -> bool:
    """Whether there is nothing in it but faint and steady noise."""
    if len(pcm) < _FRAME:
        pcm = np.resize(pcm, _FRAME)
    frames = sliding_window_view(pcm, _FRAME)[:: _FRAME // 2]
    blocks = np.split(frames, range(_FRAMES_AT_ONCE, len(frames), _FRAMES_AT_ONCE))
    power = np.concatenate([_speech_power(block) for block in blocks])
    levels = 10 * np.log10(power[power > 10 ** (_INAUDIBLE_DBFS / 10)])
    if not len(levels):
        return True
    # A brief sound in digital silence is no background, however level it is.
    has_background = len(levels) >= min(_STEADY_FRAMES, len(frames))
    background = np.percentile(levels, 20) if has_background else _INAUDIBLE_DBFS
    rises = np.count_nonzero(levels > background + _RISE_DB)
    return bool(levels.max() < _FAINT_DBFS and rises < _WORD_FRAMES)


def _speech_power(frames: Pcm) -> Samples:
    spectra = np.fft.rfft(frames * (_TAPER / 32768))[:, _SPEECH_BAND]
    power: Samples = np.square(np.abs(spectra)).sum(axis=1) * 2 / _FRAME / np.square(_TAPER).sum()
    return power
