"""A call's ear: the caller's audio in, turn cues out."""

import numpy as np

from media_server.audio.vad import Vad
from media_server.leg import CALLER_RATE, PACKET_S
from media_server.turns import Cue, Turns
from tts_engine.interface import Pcm

# A muted or DTX sender sends nothing. After this many packet times, that counts as silence.
_SILENT_AFTER_TICKS = 10


class Listener:
    def __init__(self, vad: Vad) -> None:
        self._vad = vad
        self._unjudged = np.zeros(0, np.int16)
        self._ticks_unheard = 0
        self.turns = Turns(vad.least_speech_ms)

    def hear(self, pcm: Pcm) -> list[Cue]:
        self._ticks_unheard = 0
        size = self._vad.window_samples
        samples = np.concatenate([self._unjudged, pcm])
        whole = len(samples) // size * size
        self._unjudged = samples[whole:]
        return [
            cue
            for window in samples[:whole].reshape(-1, size)
            for cue in self.turns.feed(self._vad.is_speech(window), size * 1000 // CALLER_RATE)
        ]

    def tick(self) -> list[Cue]:
        """One packet time has passed."""
        self._ticks_unheard += 1
        if self._ticks_unheard <= _SILENT_AFTER_TICKS:
            return []
        return self.turns.feed(False, round(PACKET_S * 1000))
