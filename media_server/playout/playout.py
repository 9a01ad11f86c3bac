"""The rules of playout: when to start, and how to stop without a click. No I/O, no clock."""

import numpy as np

from media_server.call.leg import PACKET_S
from media_server.playout.speech_buffer import SpeechBuffer
from sayline_core.audio.pcm import Pcm, Samples, to_pcm
from tts_engine.interface import LEAD_S, MIN_FIRST_SOUND_S

# How much must be buffered before playing starts. It grows with each underrun, so a slow engine
# gives a few pauses and no stutter, and shrinks after each utterance that had none. It must stay
# below the engine's lead, or neither would move. At its least, it is what the resampler leaves of
# the engine's first chunk with sound, which the engine makes long enough to outlast its next step.
_MIN_THRESHOLD_S = MIN_FIRST_SOUND_S - 0.005
_MAX_THRESHOLD_S = 0.8 * LEAD_S
_THRESHOLD_GROWTH = 3.0
_FADE_S = 0.005
# Lead-ins are trimmed, so queued utterances would otherwise run into each other.
_GAP_PACKETS = 5


class Playout:
    def __init__(self, sample_rate: int, min_threshold_s: float = _MIN_THRESHOLD_S) -> None:
        self._rate = sample_rate
        self._packet = round(PACKET_S * sample_rate)
        self._fade = round(_FADE_S * sample_rate)
        # Whether the last packet was speech that the next packet continues.
        self.flowing = False
        self._had_underrun = False
        self._gap_packets = 0
        self._fade_out: Samples | None = None
        self.threshold_s = self._min_threshold_s = min_threshold_s
        self.underruns = 0

    def pull(self, speech: SpeechBuffer | None) -> Pcm:
        """One packet of `speech`, or of silence."""
        packet = self.next_packet(speech)
        return np.zeros(self._packet, np.int16) if packet is None else packet

    def next_packet(self, speech: SpeechBuffer | None) -> Pcm | None:
        """One packet of `speech`, or None if the line is to be silent."""
        if (samples := self._next_samples(speech)) is None:
            return None
        missing = self._packet - len(samples)
        return np.pad(to_pcm(samples), (0, missing)) if missing else to_pcm(samples)

    def can_read_ahead(self, speech: SpeechBuffer) -> bool:
        """Whether one more packet would continue the sound, and cause no underrun."""
        return self.flowing and (speech.at_rest or speech.available >= self._packet + self._fade)

    def cut(self, speech: SpeechBuffer) -> bool:
        """Fade out over the next packet. Returns whether there was anything to fade."""
        if was_flowing := self.flowing:
            self._fade_out = samples = speech.read(self._packet)
            samples *= _ramp(len(samples))[::-1]
        self.reset(keep_gap=True)
        return was_flowing

    def reset(self, *, keep_gap: bool) -> None:
        """Stop with no fade. The gap is the silence that is still due after the last sound."""
        self.flowing = self._had_underrun = False
        if not keep_gap:
            self._gap_packets = 0

    def _next_samples(self, speech: SpeechBuffer | None) -> Samples | None:
        if self._fade_out is not None:
            samples, self._fade_out = self._fade_out, None
            return samples
        if self._gap_packets:
            self._gap_packets -= 1
            return None
        if speech is None or not speech.available:
            return None
        starting = not self.flowing
        if starting and not speech.at_rest and speech.available < self.threshold_s * self._rate:
            return None

        # Playing goes on only while enough is left over to fade out with next time.
        self.flowing = speech.available >= self._packet + self._fade
        samples = speech.read(self._packet)
        if self.flowing and not starting:
            return samples
        ramp = _ramp(min(self._fade, len(samples)))
        if starting:
            samples[: len(ramp)] *= ramp
        if not self.flowing:
            samples[-len(ramp) :] *= ramp[::-1]
            self._ran_out(speech)
        return samples

    def _ran_out(self, speech: SpeechBuffer) -> None:
        if not speech.at_rest:
            self.underruns += 1
            self._had_underrun = True
            self.threshold_s = min(self.threshold_s * _THRESHOLD_GROWTH, _MAX_THRESHOLD_S)
            return
        speech.read(self._fade)  # the few samples that lay beyond the fade
        if not self._had_underrun:
            self.threshold_s = max(self.threshold_s / 2, self._min_threshold_s)
        self._had_underrun = False
        self._gap_packets = _GAP_PACKETS


def _ramp(length: int) -> Samples:
    ramp: Samples = np.sin(np.linspace(0, np.pi / 2, length, dtype=np.float32)) ** 2
    return ramp
