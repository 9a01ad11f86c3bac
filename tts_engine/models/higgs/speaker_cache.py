"""Keeps one speaker for each voice that is only described.

Given a description, the model makes up a different person for every sentence. So such a voice first
speaks a reference sample, which nobody hears, and all its speech is then cloned from that sample.
"""

import logging
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from tts_engine.models.higgs.delay import Codes
from tts_engine.models.higgs.prompt import Speaker

logger = logging.getLogger(__name__)

DESCRIPTIONS = {
    "higgs-woman": "feminine, American accent, clear and warm, conversational pace",
    "higgs-man": "masculine, American accent, clear and calm, conversational pace",
}
SAMPLE_TEXT = "Good morning, and thank you for calling. How can I help you today?"
# With one seed for all, a voice that was forgotten comes back as the same person.
SAMPLE_SEED = 0
_MAX_VOICES = 256


def described(voice: str) -> Speaker:
    return Speaker(DESCRIPTIONS.get(voice, voice))


class SpeakerCache:
    """Forgets the voice that has gone unused the longest."""

    def __init__(self) -> None:
        self._speakers: OrderedDict[str, Speaker] = OrderedDict()

    def find(self, voice: str) -> Speaker | None:
        if voice in self._speakers:
            self._speakers.move_to_end(voice)
        return self._speakers.get(voice)

    def add(self, voice: str, sample: Sequence[Codes]) -> Speaker:
        """With no frames, the sample has failed. Of two made at once, the first to end is kept."""
        speaker = described(voice)
        if sample:
            speaker = Speaker(speaker.description, np.array(sample), SAMPLE_TEXT)
        else:
            logger.warning("The voice %r may vary, as Higgs could not make a sample of it", voice)
        speaker = self._speakers.setdefault(voice, speaker)
        if len(self._speakers) > _MAX_VOICES:
            self._speakers.popitem(last=False)
        return speaker
