"""transformers' Higgs codec, between arrays of frames and samples."""

import math
import sys
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sayline_core.audio.pcm import Samples
from tts_engine.models.higgs.delay import CODEBOOKS, Codes

SAMPLE_RATE = 24_000
FRAME_SAMPLES = 960

_MODULE = "transformers.models.higgs_audio_v2_tokenizer.modeling_higgs_audio_v2_tokenizer"
# The filter that the codec was trained behind: torchaudio's default.
_ZERO_CROSSINGS = 6
_ROLL_OFF = 0.99


class Codec:
    """It keeps no state, so one thread may encode while another decodes."""

    def __init__(self, network: Any) -> None:
        self._network = network

    @torch.inference_mode()
    def encode(self, samples: Samples) -> Codes:
        # On other lengths, its two encoders can disagree about the number of frames.
        whole = np.pad(samples, (0, -len(samples) % FRAME_SAMPLES))
        audio = torch.from_numpy(whole).to(self._network.device)[None, None]
        frames: Codes = self._network.encode(audio).audio_codes[0, :CODEBOOKS].T.cpu().numpy()
        return frames

    @torch.inference_mode()
    def decode(self, frames: Codes) -> Samples:
        """From [stream, frame, codebook] to [stream, sample]."""
        codes = torch.from_numpy(frames).to(self._network.device).transpose(1, 2)
        samples: Samples = self._network.decode(codes).audio_values[:, 0].cpu().numpy()
        return samples


@cache
def network_class() -> Any:
    """`HiggsAudioV2TokenizerModel`, imported with `resample` in torchaudio's place.

    That is all that it wants of torchaudio, whose wheels load only beside the very build of torch
    that they were made for.
    """
    # These look for torchaudio themselves, and must get a true answer.
    import_module("transformers.audio_utils")
    import_module("transformers.modeling_utils")
    import_module("transformers.processing_utils")
    modules: dict[str, Any] = sys.modules
    real = modules.get("torchaudio")
    modules["torchaudio"] = SimpleNamespace(functional=SimpleNamespace(resample=resample))
    try:
        return import_module(_MODULE).HiggsAudioV2TokenizerModel
    finally:
        del modules["torchaudio"]
        if real:
            modules["torchaudio"] = real


def resample(audio: Tensor, rate: int, new_rate: int) -> Tensor:
    """[batch, 1, sample]: up to a common multiple of the rates, through a windowed sinc, down."""
    common = math.lcm(rate, new_rate)
    up, down = common // rate, common // new_rate
    band = _ROLL_OFF / max(up, down)
    reach = int(_ZERO_CROSSINGS / band)
    crossings = torch.arange(-reach, reach + 1).to(audio) * band
    hann = torch.cos(crossings * math.pi / (2 * _ZERO_CROSSINGS)) ** 2
    spread = functional.pad(audio[..., None], (0, up - 1)).flatten(-2)
    taps = up * band * crossings.sinc() * hann
    return functional.conv1d(spread, taps[None, None], stride=down, padding=reach)
