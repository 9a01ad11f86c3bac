"""Looks for what was sent in what has just been heard.

Spectrograms give the delay, since they come through a room, a codec and a drifting clock. But two
voices that start on one pitch look alike for a while. Waveforms tell those apart, though walls
smear them. So the two kinds of evidence are added.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from media_server.echo.ring_buffer import RingBuffer
from media_server.echo.spectra import (
    BINS,
    FAINT,
    FRAME,
    STEP,
    Power,
    heard_power,
    sent_power,
    spectra,
)
from sayline_core.audio.pcm import Pcm

# Delays up to 700 ms are tried.
_DELAY_STEPS = 88
# The slow ripples of a spectrum, which are its vowel and not its pitch. [bins, ripples]
_RIPPLES = np.linalg.qr(np.cos(np.outer(np.linspace(0, np.pi, len(BINS)), range(14))))[0].astype(
    np.float32
)
# Waveforms cannot make up for spectrograms that correlate less than this.
_HOPELESS = 0.35
# Chance gives waveforms about 4, and an echo 6 to 20.
_WAVEFORM_WEIGHT = 0.06
_GRAIN = 128
_GRAIN_WINDOW = np.sin(np.pi * (np.arange(_GRAIN) + 0.5) / _GRAIN).astype(np.float32)


class DelayEstimate(NamedTuple):
    # About 0.6 for unrelated speech at its best delay, and 1.5 for an echo.
    similarity: float
    # Heard position `n` echoes sent position `n - lag`. Jitter does not change that.
    lag: int
    # The frames that line up.
    heard: Power
    sent: Power


def search(sent: RingBuffer, heard: RingBuffer, frames: int) -> DelayEstimate | None:
    """The delay that best accounts for the latest `frames`, if any comes near."""
    theirs = heard_power(heard, frames)
    peak = theirs.max()
    if peak < 10 * FAINT:
        return None
    ours = sent_power(sent, sent.end, _DELAY_STEPS + 2 * frames - 1)
    # Only the top 35 dB count, and only what is clear of the caller's background.
    floor = FAINT + 3e-4 * peak + 3 * np.sort(theirs, None)[theirs.size // 3]
    our_floor = FAINT + min(floor / peak, 0.01) * ours.max()
    correlations = _correlate(_pattern(ours, our_floor), _pattern(theirs, floor))
    best = int(correlations.argmax())
    if correlations[best] < _HOPELESS:
        return None
    position = sent.end - (_DELAY_STEPS - best) * STEP
    samples, slack = FRAME + (frames - 1) * 2 * STEP, 3 * STEP
    agreement = _agreement(
        sent.before(position + slack + STEP, samples + 2 * slack), heard.before(heard.end, samples)
    )
    similarity = float(correlations[best]) + _WAVEFORM_WEIGHT * agreement
    return DelayEstimate(similarity, heard.end - position, theirs, ours[best::2][:frames])


def _pattern(power: Power, floor: float) -> Power:
    """With the harmonics brought forward, since all onsets and vowels look much alike."""
    level = np.log(power / floor + 1)
    pattern: Power = level - 0.55 * (level @ _RIPPLES @ _RIPPLES.T)
    return pattern


def _correlate(ours: Power, theirs: Power) -> NDArray[np.float32]:
    """At each delay. Bins are taken about their means, so the path's colour does not matter."""
    theirs = theirs - theirs.mean(0)
    frames = np.arange(len(theirs))
    rows = np.arange(_DELAY_STEPS + 1)[:, None] + 2 * frames  # [delays, frames]
    shared = (ours @ theirs.T)[rows, frames].sum(1)
    sums = sum(ours[2 * frame :][: len(rows)] for frame in range(len(frames)))
    spread = (ours * ours).sum(1)[rows].sum(1) - np.square(sums).sum(1) / len(frames)
    # A steady sound has next to no spread, and what it has is chance.
    least = 0.02 * theirs.size
    scale = np.sqrt(np.maximum(spread, least) * max((theirs * theirs).sum(), least))
    correlations: NDArray[np.float32] = shared / scale
    return correlations


def _agreement(sent: Pcm, heard: Pcm) -> float:
    """The peak of their cross-correlation, of either sign, in about the deviations of chance."""
    ours = _whiten(sent)
    return float(np.abs(np.correlate(ours, _whiten(heard))).max() / np.sqrt(ours @ ours + 10))


def _whiten(pcm: Pcm) -> NDArray[np.float32]:
    """Keeps the phase alone, up to 4 kHz, or any two vowels would agree on their first formant."""
    phases = spectra(pcm, _GRAIN_WINDOW, _GRAIN // 2)[:, : _GRAIN // 4 + 1]
    size = np.abs(phases)
    phases *= 1 / (size + (0.003 * size.max() + 9))
    phases[:, 0] = 0
    grains = np.fft.irfft(phases, norm="ortho") * _GRAIN_WINDOW[::2]  # at half the rate
    first, second = grains[:, : _GRAIN // 4], grains[:, _GRAIN // 4 :]
    return (first[1:] + second[:-1]).astype(np.float32, copy=False).ravel()
