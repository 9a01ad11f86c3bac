"""Gives random weights the real model's lead-in, so that a benchmark has to get through one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayline_core.audio.pcm import to_pcm
from tts_engine.models.orpheus.backend import OrpheusBackend
from tts_engine.nn.snac.decoder import FRAME_SAMPLES, CodeStream, Decoder

# The lead-in as users of the published model report it, and the level of ordinary speech.
LEAD_IN_FRAMES = 6
_LEAD_IN_RMS, _SPEECH_RMS = 0.003, 0.06


def add_lead_in(backend: OrpheusBackend) -> None:
    backend.decoder = _NoiseDecoder(backend.decoder)


class _NoiseDecoder:
    """The real decoder does all its work, and its audio is replaced: faint at first, then loud."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        noise = np.random.default_rng(0).standard_normal((LEAD_IN_FRAMES + 1, FRAME_SAMPLES))
        levels = np.array([_LEAD_IN_RMS] * LEAD_IN_FRAMES + [_SPEECH_RMS])
        self._noise = to_pcm((noise * levels[:, None]).astype(np.float32).ravel())

    def open(self, seed: int) -> CodeStream:
        return self._decoder.open(seed)

    def close(self, stream: CodeStream) -> None:
        self._decoder.close(stream)

    def decode(
        self, streams: Sequence[CodeStream], codes: Sequence[Sequence[int] | None]
    ) -> list[NDArray[Any]]:
        starts = [min(each.given_samples, LEAD_IN_FRAMES * FRAME_SAMPLES) for each in streams]
        decoded = zip(starts, self._decoder.decode(streams, codes), strict=True)
        return [self._noise[start : start + len(pcm)] for start, pcm in decoded]
