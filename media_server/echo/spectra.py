"""Spectrograms of a ring buffer's latest audio."""

import numpy as np
from numpy.typing import NDArray

from media_server.echo.ring_buffer import RingBuffer
from sayline_core.audio.pcm import Pcm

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
_WINDOW = (np.hanning(FRAME) / np.sqrt(np.mean(np.hanning(FRAME) ** 2))).astype(np.float32)
# A room keeps this share of a sound's power for one more step: 60 dB down in 0.3 s.
_LINGER = 0.69
_TAIL_STEPS = 32


def heard_power(buffer: RingBuffer, frames: int) -> Power:
    return _power(buffer, buffer.end, frames, 2 * STEP)


def sent_power(buffer: RingBuffer, position: int, frames: int) -> Power:
    """Up to `position`, as a room would give it back: each sound with a tail."""
    power = _power(buffer, position, frames + _TAIL_STEPS, STEP)
    tail = power * (1 - _LINGER)
    for steps in (1, 2, 4, 8, 16):  # each pass doubles the tail's length
        tail[steps:] += _LINGER**steps * tail[:-steps]
    blended: Power = (0.4 * power + 0.6 * tail)[_TAIL_STEPS:]
    return blended


def spectra(pcm: Pcm, window: NDArray[np.float32], hop: int) -> NDArray[np.complex64]:
    wave = pcm.astype(np.float32)
    shape = (len(wave) - len(window)) // hop + 1, len(window)
    frames = np.ndarray(shape, wave.dtype, wave, strides=(hop * wave.itemsize, wave.itemsize))
    # Without a `norm`, NumPy works in double precision, and takes several times as long.
    return np.fft.rfft(frames * window, norm="ortho").astype(np.complex64, copy=False)


def _power(buffer: RingBuffer, position: int, frames: int, hop: int) -> Power:
    pcm = buffer.before(position, FRAME + (frames - 1) * hop)
    power: Power = np.abs(spectra(pcm, _WINDOW, hop)[:, BINS.start : BINS.stop]) ** 2
    return power
