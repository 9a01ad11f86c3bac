"""A reference for the double of Qwen3-TTS, which does not listen to it."""

import numpy as np

from tts_engine.interface import REFERENCE_RATE, Reference

TRANSCRIPT = "This is how the voice sounds when it reads a line."
RECORDING = np.random.default_rng(1).integers(-32768, 32768, 3 * REFERENCE_RATE, np.int16)


def reference(transcript=TRANSCRIPT, pcm=RECORDING):
    async def load():
        return pcm

    return Reference(f"{transcript} {len(pcm)}", transcript, load)
