"""What Whisper's rules need of its network. Every call blocks, and may come from any thread."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sayline_core.audio.pcm import Samples
from sayline_core.models.sessions import RunOptions
from stt_engine.nn.vocabulary import Vocabulary

FRAMES_PER_S = 100
# The encoder halves the spectrogram's frames.
FRAMES_PER_POSITION = 2


class Cancelled(Exception):
    pass


class Cancellation:
    """Lets another thread stop a clip's work, which then raises `Cancelled`."""

    def __init__(self) -> None:
        self.run_options = RunOptions()
        self._shrinks_arena = False

    def shrink_arena(self) -> None:
        """Has the runs give their memory back. ONNX Runtime warns if it is told so twice."""
        if not self._shrinks_arena:
            self._shrinks_arena = True
            self.run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")

    def cancel(self) -> None:
        self.run_options.terminate = True

    @property
    def is_cancelled(self) -> bool:
        return bool(self.run_options.terminate)

    def check(self) -> None:
        if self.is_cancelled:
            raise Cancelled


@dataclass(frozen=True)
class Generation:
    # Without the closing token, which does count towards the mean.
    ids: list[int]
    mean_log_probability: float
    no_speech_probability: float


class Encoding(Protocol):
    """A clip that has been through the encoder."""

    def languages(self) -> dict[str, float]:
        """The probability of each language, by its code."""

    def generate(
        self, prompt: list[int], most: int, suppressed: Sequence[int], draft: Sequence[int]
    ) -> Generation:
        """Decodes greedily. A `draft` that is near the result saves time."""

    def align(self, task: list[int], ids: list[int]) -> list[int] | None:
        """The frame at which each token begins, if the model can tell."""


class Network(Protocol):
    vocabulary: Vocabulary
    bands: int
    # Where it runs, for people to read.
    setup: str
    # Whether work that may be thrown away costs the other clips little.
    can_speculate: bool

    def encode(self, spectrogram: Samples, cancellation: Cancellation) -> Encoding: ...


def padded(spectrogram: Samples, frames: int) -> Samples:
    """[1, bands, frames]. The padding's spectrum is the floor, which is 80 dB below the peak."""
    floor = max(float(spectrogram.max()) - 2, -1.5)
    features = np.full((1, len(spectrogram), frames), floor, np.float32)
    features[0, :, : spectrogram.shape[1]] = spectrogram[:, :frames]
    return features
