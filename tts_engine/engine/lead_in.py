"""Finds where a piece's speech begins and ends, and drops the lead-in before it. No I/O, no clock.

Orpheus begins each sentence with about half a second of noise at -57 to -44 dBFS, and other models
with less. A listener takes that for delay.
"""

import numpy as np

from sayline_core.audio.pcm import Pcm, Samples

_WINDOW_S = 0.01
# Speech has begun for certain once this many windows in a row are this loud. A click is shorter.
_LOUD_RMS = 10 ** (-38 / 20)
_LOUD_WINDOWS = 3

# A soft first sound, such as "f" or "h", is told from the noise by being this many times stronger.
_ABOVE_NOISE = 2.0
# It may last this long, so the noise is measured before that. If the audio begins too late to leave
# enough for measuring, the soft sound may be all there is, and a fixed threshold is used.
_SOFT_WINDOWS = 15
_MIN_NOISE_WINDOWS = 10
_FIXED_SOFT_RMS = 10 ** (-50 / 20)
_MIN_SOFT_RMS, _MAX_SOFT_RMS = 10 ** (-60 / 20), 10 ** (-43 / 20)
# A sound may break off for this long, as "st" does.
_MAX_GAP_WINDOWS = 5
# One that does not lead up to the loud part must be this long to count.
_MIN_SOUND_WINDOWS = 6

# How much of the lead-in is kept, since a sound rises out of the noise gradually.
MARGIN_S = 0.03
_FADE_S = 0.005
# Audio that has not become loud by now is taken to be very quiet speech.
_MAX_LEAD_IN_S = 2.0

NO_AUDIO = np.empty(0, np.int16)


class LeadInTrimmer:
    """Holds a piece's audio back until its speech has begun, and lets it through from there on."""

    def __init__(self) -> None:
        self.passed = False
        self._held = NO_AUDIO
        self._has_onset = False

    def feed(self, pcm: Pcm, sample_rate: int, *, min_s: float, last: bool) -> Pcm:
        """The first audio that is let through lasts `min_s` at least, unless it is the `last`.

        A piece in which no onset can be found is let through whole.
        """
        if self.passed:
            return pcm
        held = np.concatenate([self._held, pcm])
        if not self._has_onset:
            onset = find_onset(held, sample_rate) if _may_be_loud(held, pcm, sample_rate) else None
            if onset is None and (last or len(held) >= _MAX_LEAD_IN_S * sample_rate):
                onset = _find_quiet_onset(held, sample_rate)
            if onset is not None:
                held, self._has_onset = _cut_before(onset, held, sample_rate), True
        self.passed = self._has_onset and (last or len(held) >= min_s * sample_rate)
        self._held = NO_AUDIO if self.passed else held
        return held if self.passed else NO_AUDIO


def find_onset(pcm: Pcm, sample_rate: int) -> int | None:
    """The sample at which speech begins, with any soft first sound. None if it has not yet."""
    windows = _windows(pcm, sample_rate)
    loud = (_rms(windows) > _LOUD_RMS).tobytes().find(b"\1" * _LOUD_WINDOWS)
    if loud < 0:
        return None
    return _first_sound(windows[:loud], ends_loud=True) * int(windows.shape[1])


def trailing_silence_s(pcm: Pcm, sample_rate: int) -> float:
    sounding = _rms(_windows(pcm[::-1], sample_rate)) > _MAX_SOFT_RMS
    return _WINDOW_S * int(sounding.argmax() if sounding.any() else len(sounding))


def _may_be_loud(held: Pcm, new: Pcm, sample_rate: int) -> bool:
    """Whether the newest audio has the energy for an onset. This spares most of the searches."""
    needed = _LOUD_WINDOWS * round(_WINDOW_S * sample_rate)
    latest = held[-len(new) - needed :].astype(np.float32)
    return bool(latest @ latest > needed * (32768 * _LOUD_RMS) ** 2)


def _find_quiet_onset(pcm: Pcm, sample_rate: int) -> int:
    windows = _windows(pcm, sample_rate)
    first = _first_sound(windows, ends_loud=False)
    return first * windows.shape[1] if first < len(windows) else 0


def _first_sound(windows: Samples, *, ends_loud: bool) -> int:
    """The window at which the first sound stands out from the noise, or else their number."""
    # A hiss may be no louder than a low hum, but it stands out once the slow changes are taken off.
    standing_out = _above_noise(_rms(windows), _MAX_SOFT_RMS) | _above_noise(_rms(np.diff(windows)))
    start = previous = len(windows)
    count = 0
    for at in np.flatnonzero(standing_out).tolist():
        if not count or at - previous > _MAX_GAP_WINDOWS + 1:
            start, count = at, 0
        previous, count = at, count + 1
        if count >= _MIN_SOUND_WINDOWS:
            return start
    leads_up = ends_loud and len(windows) - previous <= _MAX_GAP_WINDOWS + 1
    return start if leads_up else len(windows)


def _above_noise(levels: Samples, ceiling: float = 1.0) -> np.ndarray:
    noise = np.sort(levels[:-_SOFT_WINDOWS])
    if len(noise) < _MIN_NOISE_WINDOWS:
        return levels > _FIXED_SOFT_RMS
    return levels > min(max(_ABOVE_NOISE * float(noise[len(noise) // 2]), _MIN_SOFT_RMS), ceiling)


def _cut_before(onset: int, pcm: Pcm, sample_rate: int) -> Pcm:
    start = onset - round(MARGIN_S * sample_rate)
    if start <= 0:
        return pcm
    kept, fade = pcm[start:].copy(), round(_FADE_S * sample_rate)
    kept[:fade] = kept[:fade] * (np.arange(fade) / fade)
    return kept


def _windows(pcm: Pcm, sample_rate: int) -> Samples:
    width = round(_WINDOW_S * sample_rate)
    whole = pcm[: len(pcm) // width * width].reshape(-1, width)
    return np.multiply(whole, 1 / 32768, dtype=np.float32)


def _rms(windows: Samples) -> Samples:
    levels: Samples = np.sqrt(np.einsum("ij,ij->i", windows, windows) / windows.shape[1])
    return levels
