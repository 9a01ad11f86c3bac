"""A loudspeaker, a room and a microphone, for the benchmark and the tests."""

import numpy as np

from sayline_core.audio.pcm import Pcm

# The tail takes this long to fall by 60 dB.
_TAIL_S = 0.2
# A small loudspeaker driven hard: nothing comes out of it above this share of full scale.
_CEILING = 0.5


class Room:
    """Echoes what is played, `delay_ms` later and with an RMS gain of about `gain_db`.

    Half of the echo's energy comes straight from the loudspeaker, and half from the walls.
    """

    def __init__(self, gain_db: float, delay_ms: float, sample_rate: int, seed: int = 0) -> None:
        taps = round(_TAIL_S * sample_rate)
        response = np.random.default_rng(seed).standard_normal(taps) * np.logspace(0, -3, taps)
        response[0] = np.linalg.norm(response[1:])
        self._response = response * 10 ** (gain_db / 20) / np.linalg.norm(response)
        self._delay_samples = round(delay_ms * sample_rate / 1000)
        self._coming = np.zeros(0)

    def reflect(self, pcm: Pcm) -> Pcm:
        """What the microphone picks up while `pcm` plays. Chunks may have any length."""
        ceiling = _CEILING * 32768
        played = ceiling * np.tanh(pcm / ceiling)
        samples = len(pcm) + len(self._response)
        size = 1 << samples.bit_length()
        echo = np.fft.irfft(np.fft.rfft(played, size) * np.fft.rfft(self._response, size))
        coming = np.concatenate([np.zeros(self._delay_samples), echo[:samples]])
        coming[: len(self._coming)] += self._coming
        self._coming = coming[len(pcm) :]
        heard: Pcm = coming[: len(pcm)].round().clip(-32768, 32767).astype(np.int16)
        return heard
