"""Spectrograms of a tape's latest audio."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from media_server.echo.tape import Tape

# [frames, bins]
Power = NDArray[np.float32]

FRAME = 512
# Frames of what was sent lie this far apart, and frames of what is heard twice as far.
STEP = 128
# From 125 Hz to 3.5 kHz, which even a phone line carries.
BINS = range(4, 112)
# What is weaker than this, about -65 dBFS, is nothing to anyone.
FAINT = 300
# Scaled so that white noise has its variance in each bin.
_WINDOW = (np.hanning(FRAME) / np.linalg.norm(np.hanning(FRAME))).astype(np.float32)
# A room keeps this share of a sound's power for one more step: 60 dB down in 0.3 s.
_LINGER = 0.69
_TAIL_STEPS = 32


def heard_power(tape: Tape, frames: int) -> Power:
    return _power(tape, tape.end, frames, 2 * STEP)


def sent_power(tape: Tape, position: int, frames: int) -> Power:
    """Up to `position`, as a room would give it back: each sound with a tail."""
    power = _power(tape, position, frames + _TAIL_STEPS, STEP)
    tail = power * (1 - _LINGER)
    for steps in (1, 2, 4, 8, 16):  # each pass doubles the tail's length
        tail[steps:] += _LINGER**steps * tail[:-steps]
    return (0.4 * power + 0.6 * tail)[_TAIL_STEPS:]


def _power(tape: Tape, position: int, frames: int, hop: int) -> Power:
    pcm = tape.before(position, FRAME + (frames - 1) * hop).astype(np.float32)
    spectra = np.fft.rfft(sliding_window_view(pcm, FRAME)[::hop] * _WINDOW)
    power: Power = np.abs(spectra[:, BINS.start : BINS.stop]).astype(np.float32, copy=False) ** 2
    return power
