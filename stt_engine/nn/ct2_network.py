"""Whisper on CTranslate2: for a GPU, and for models that are published in its form."""

import ctypes
import sys
from collections.abc import Sequence
from pathlib import Path

import ctranslate2
import numpy as np

from sayline_core.audio.pcm import Samples
from sayline_core.hub import read_json
from stt_engine.nn.interface import (
    FRAMES_PER_POSITION,
    FRAMES_PER_S,
    Cancellation,
    Generation,
    padded,
)
from stt_engine.nn.vocabulary import Vocabulary
from stt_engine.windows import WINDOW_S

_CUBLAS = "nvidia/cublas/lib/libcublas.so.12"
# Whisper learned on audio that was padded to 30 s, and the padding is what tells it to stop. Half
# of that costs half as much and is as accurate, if this much of it is padding.
_MIN_PADDING_S = 8


def has_gpu() -> bool:
    return bool(ctranslate2.get_cuda_device_count())


class Ct2Network:
    def __init__(self, folder: Path, *, on_gpu: bool) -> None:
        self.vocabulary = Vocabulary(folder)
        if on_gpu:
            _preload_cublas()
        device, compute_type = ("cuda", "auto") if on_gpu else ("cpu", "int8")
        self.model = ctranslate2.models.Whisper(
            str(folder), device, compute_type=compute_type, intra_threads=1
        )
        self.bands = self.model.n_mels
        self.setup = f"the {'GPU' if on_gpu else 'CPU'} in {self.model.compute_type}"
        # Its work cannot be stopped halfway, which only a GPU is fast enough to afford.
        self.can_speculate = on_gpu
        self.can_align = bool(read_json(folder / "config.json").get("alignment_heads"))

    def encode(self, spectrogram: Samples, cancellation: Cancellation) -> "_Encoding":
        frames = spectrogram.shape[1]
        is_short = frames / FRAMES_PER_S + _MIN_PADDING_S <= WINDOW_S / 2
        features = padded(spectrogram, WINDOW_S * FRAMES_PER_S // (2 if is_short else 1))
        output = self.model.encode(ctranslate2.StorageView.from_array(features))
        return _Encoding(self, output, frames, cancellation)


class _Encoding:
    def __init__(
        self,
        network: Ct2Network,
        output: ctranslate2.StorageView,
        frames: int,
        cancellation: Cancellation,
    ) -> None:
        self._network = network
        self._output = output
        self._frames = frames
        self._cancellation = cancellation

    def languages(self) -> dict[str, float]:
        self._cancellation.check()
        [marks] = self._network.model.detect_language(self._output)
        return {mark.strip("<|>"): probability for mark, probability in marks}

    def generate(
        self, prompt: list[int], most: int, suppressed: Sequence[int], draft: Sequence[int]
    ) -> Generation:
        self._cancellation.check()
        [result] = self._network.model.generate(
            self._output,
            [prompt],
            beam_size=1,
            # CTranslate2 keeps half of the length for a prompt, and counts ours against the rest.
            max_length=most + max(most, len(prompt)),
            return_scores=True,
            return_no_speech_prob=True,
            suppress_tokens=list(suppressed),
        )
        [ids], [score] = result.sequences_ids, result.scores
        # The score includes the closing token, but is divided by the length without it.
        return Generation(ids, score * len(ids) / (len(ids) + 1), result.no_speech_prob)

    def align(self, task: list[int], ids: list[int]) -> list[int] | None:
        if not self._network.can_align:
            return None
        [result] = self._network.model.align(self._output, task, [ids], self._frames)
        tokens, positions = np.array(result.alignments).T
        firsts = np.searchsorted(tokens, range(len(ids))).clip(max=len(tokens) - 1)
        return [FRAMES_PER_POSITION * int(position) for position in positions[firsts]]


def _preload_cublas() -> None:
    """CTranslate2 asks for cuBLAS by name, and pip puts it where the loader does not look."""
    for folder in sys.path:
        if (library := Path(folder, _CUBLAS)).is_file():
            ctypes.CDLL(str(library))
            return
